/**
 * The meters of one limit for one scope. It is a flat array of doubles because there is one per key, and objects with
 * fractional fields would be three times the size:
 *
 *     [updatedAt, open, ...one meter per unit, ...whatever the window logs]
 *
 * where a meter is `[used, held, rate, outflow]`. State files hold accounts in this form, so a change to it needs a new
 * format version. A `meter` parameter is the index of its first cell.
 */
export type Account = number[];

/** The time up to which the meters have drained. It never goes back, so a clock that does creates no capacity. */
export const UPDATED_AT = 0;
/** Reservations that have not ended. */
export const OPEN = 1;
export const FIRST_METER = 2;

export const USED = 0;
export const HELD = 1;
/** The amount per millisecond, as of the last change. */
export const RATE = 2;
/** In a bucket: everything that has ever left `USED`, by draining or by refund. */
export const OUTFLOW = 3;
/** In a calendar period, the same cell: the highest threshold that has been announced. */
export const ALERTED = 3;
export const METER_CELLS = 4;

/** Rounding error that is forgiven when amounts are compared. */
export const TOLERANCE = 1e-8;

/** The share from which a budget that refuses a call counts as used up. */
export const NEARLY_SPENT = 0.95;
