/** A path with its query and likely ids taken out, for when no router names the route. */
export function routeLike(url: string): string {
  return url
    .split(/[?#]/, 1)[0]!
    .slice(0, 200)
    .replace(/\/(?:\d+|[^/]{20,})(?=\/|$)/g, '/:id');
}
