/** Whether this is `npm run soak`, which has time for long runs. */
export const isSoak = Boolean(process.env.TOKENWEIR_SOAK);

/** `quick` in `npm test`, and `long` in `npm run soak`. */
export const scaled = (quick, long) => (isSoak ? long : quick);
