/** The build puts each Lua file into the bundle as text. */
declare module '*.lua' {
  const source: string;
  export default source;
}
