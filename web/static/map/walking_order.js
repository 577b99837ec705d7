// The order in which to visit places.

import { compareNames } from "../format.js";
import { computeDistance } from "./geometry.js";

const MAX_START_CANDIDATES = 30;

/**
 * Return the nearest-neighbour path from `start`, and its length.
 * @template {Point} Item
 * @param {Item} start
 * @param {Item[]} items
 */
function buildGreedyPath(start, items) {
  const [path, remaining] = [[start], new Set(items)];
  let [current, length] = [start, 0];
  for (remaining.delete(start); remaining.size; remaining.delete(current)) {
    const origin = current;
    current = [...remaining].reduce((a, b) => (computeDistance(origin, b) < computeDistance(origin, a) ? b : a));
    length += computeDistance(origin, current);
    path.push(current);
  }
  return { path, length };
}

/**
 * Sort `places` by floor, and within a floor along a short straight-line path. Those without coordinates come last.
 * @param {Place[]} places
 * @returns {Place[]}
 */
export function sortByWalkingOrder(places) {
  const groups = [...Map.groupBy(places, ({ floor }) => floor ?? "")].sort(([a], [b]) => compareNames(a, b));
  return groups.flatMap(([, members]) => {
    const positioned = /** @type {(Place & Point)[]} */ (members.filter(({ x }) => x != null));
    const candidates = positioned.slice(0, MAX_START_CANDIDATES).map((start) => buildGreedyPath(start, positioned));
    const shortestPath = candidates.sort((a, b) => a.length - b.length).at(0)?.path ?? [];
    return [...shortestPath, ...members.filter(({ x }) => x == null)];
  });
}
