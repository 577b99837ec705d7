// Geometry in metres and in map units. A map unit is a pixel of the plan, with y negated, or without a plan a metre.

/**
 * Return the transform from metres to map units, or null if the control points are degenerate.
 * @param {Placement} placement
 */
export function computePlanTransform({ left1, top1, x1, y1, left2, top2, x2, y2, mirrored }) {
  const ySign = mirrored ? -1 : 1;
  const [dx, dy, du, dv] = [x2 - x1, ySign * (y2 - y1), left2 - left1, top1 - top2];
  const [cos, sin] = [(du * dx + dv * dy) / (dx * dx + dy * dy), (dv * dx - du * dy) / (dx * dx + dy * dy)];
  if (!(Math.hypot(cos, sin) > 0 && Math.hypot(cos, sin) < Infinity)) return null;
  return new DOMMatrix([cos, sin, -sin * ySign, cos * ySign, left1, -top1]).translate(-x1, -y1);
}

/** @param {DOMMatrix} matrix */
export const getScale = ({ a, b }) => Math.hypot(a, b);

/**
 * Return a function that applies `matrix` to nested positions. It is many times faster than `transformPoint`.
 * @param {DOMMatrix} matrix
 */
export function createProjection({ a, b, c, d, e, f }) {
  /**
   * @param {any} nested
   * @returns {any}
   */
  const projectCoordinates = (nested) =>
    typeof nested[0] === "number"
      ? [a * nested[0] + c * nested[1] + e, b * nested[0] + d * nested[1] + f]
      : nested.map(projectCoordinates);
  return projectCoordinates;
}

/**
 * @param {Point} first
 * @param {Point} second
 */
export const computeDistance = (first, second) => Math.hypot(first.x - second.x, first.y - second.y);

/**
 * Return the item of `items` nearest to `pick`, if it is within the tolerance.
 * @template {Point} Item
 * @param {Item[]} items
 * @param {MapPick} pick
 */
export const findNearest = (items, pick) =>
  items
    .filter((item) => computeDistance(item, pick) <= pick.tolerance)
    .sort((a, b) => computeDistance(a, pick) - computeDistance(b, pick))
    .at(0);

/**
 * Round to 0.1 m.
 * @param {Point} point
 */
export const roundPoint = ({ x, y }) => ({ x: Number(x.toFixed(1)), y: Number(y.toFixed(1)) });

/**
 * Return the smallest of 1, 2 or 5 times a power of ten that is at least `minStep`.
 * @param {number} minStep
 */
export function roundUpStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * ([1, 2, 5].find((factor) => factor * power >= minStep) ?? 10);
}

/**
 * Format the size of `image` in metres.
 * @param {PlanImage} image
 * @param {DOMMatrix} transform
 */
export const formatPlanSize = ({ width, height }, transform) =>
  `${[width, height].map((side) => (side / getScale(transform)).toFixed(1)).join(" × ")} m`;
