// The OpenLayers style of each kind of shape.

const FONT = "600 12px system-ui, sans-serif";

/**
 * @typedef {{
 *   colour: string,
 *   marker?: "dot" | "ring" | "diamond",
 *   size?: number,
 *   fill?: number,
 *   width?: number,
 *   dash?: number[],
 * }} StyleSpecification
 */

/** @satisfies {Record<string, StyleSpecification>} */
export const STYLE_BY_KIND = {
  grid: { colour: "border", width: 1 },
  zone: { colour: "success", fill: 0.08, width: 1.5 },
  draft: { colour: "selected", fill: 0.15, width: 2, dash: [6, 4] },
  heat: { colour: "danger", fill: 1 },
  surveyPoint: { colour: "muted", marker: "dot", size: 2 },
  place: { colour: "success", marker: "dot", size: 5 },
  anchor: { colour: "text", marker: "diamond", size: 7 },
  changedAnchor: { colour: "danger", marker: "diamond", size: 10 },
  selected: { colour: "selected", marker: "dot", size: 8, width: 2 },
  selectedRadius: { colour: "selected", fill: 0.14 },
  device: { colour: "accent", marker: "dot", size: 6 },
  denseDevice: { colour: "accent", marker: "dot", size: 2 },
  unknownDevice: { colour: "warning", marker: "dot", size: 5 },
  staleDevice: { colour: "muted", marker: "dot", size: 4 },
  radius: { colour: "accent", fill: 0.09 },
  trail: { colour: "accent", width: 1.5 },
  truth: { colour: "text", marker: "ring", size: 4, width: 1, dash: [2, 3] },
};

/**
 * @param {StyleSpecification} specification
 * @param {Record<string, string>} palette
 */
function createMarker({ colour, marker, size = 0 }, palette) {
  const isRing = marker === "ring";
  const options = {
    radius: size,
    fill: isRing ? undefined : new ol.style.Fill({ color: palette[colour] }),
    stroke: size > 2 ? new ol.style.Stroke({ color: palette[isRing ? colour : "card"], width: 1.5 }) : undefined,
    declutterMode: /** @type {const} */ ("none"),
  };
  return marker === "diamond" ? new ol.style.RegularShape({ ...options, points: 4 }) : new ol.style.Circle(options);
}

/**
 * @param {Shape} shape
 * @param {Record<string, string>} palette
 */
export function createStyle({ kind, type, label, opacity = 1 }, palette) {
  /** @type {StyleSpecification} */
  const specification = STYLE_BY_KIND[kind];
  const { colour, marker, size = 0, fill, width, dash } = specification;
  const [red, green, blue] = ol.color.asArray(palette[colour]);
  return new ol.style.Style({
    image: marker && createMarker(specification, palette),
    fill: fill ? new ol.style.Fill({ color: [red, green, blue, fill * opacity] }) : undefined,
    stroke: width ? new ol.style.Stroke({ color: palette[colour], width, lineDash: dash }) : undefined,
    text: label
      ? new ol.style.Text({
          text: label,
          font: FONT,
          offsetY: type === "Point" ? -size - 9 : 0,
          overflow: true,
          fill: new ol.style.Fill({ color: palette[marker ? "text" : colour] }),
          stroke: new ol.style.Stroke({ color: palette.card, width: 3 }),
        })
      : undefined,
  });
}
