// The globals of the vendored scripts, and the subset of the HTTP API's bodies that the console reads.

declare const ol: typeof import("ol/dist/ol").default;
declare const Chart: typeof import("chart.js").Chart;

interface Window {
  trustedTypes?: { createPolicy(name: string, rules: { createHTML(markup: string): string | null }): unknown };
}

type Children = import("preact").ComponentChildren;
type Signal<Value> = import("@preact/signals").Signal<Value>;
type Query = Record<string, string | number | boolean | null | undefined>;
type Severity = "success" | "warning" | "danger" | "accent" | "neutral";

type Point = { x: number; y: number };
type Position = { x: number | null; y: number | null; floor: string | null };

type SiteSummary = { site: string; model: number | null; present: number; stale: number };
type Place = Position & { label: string; zone: string; shots: number };
type Batch = { batch: string; shots: number; labels: string[]; ts: number };
type Change = { id: string; op: string; summary: string; ts: number };
type Receipt = { shots: number; batches: string[]; warnings: string[] };
type Recording = { batch: string; device: string; label: string; start: number; end: number; shots: number } & {
  state: "running" | "finishing" | "finished";
};

type Placement = Record<"left1" | "top1" | "x1" | "y1" | "left2" | "top2" | "x2" | "y2", number> & {
  mirrored: boolean;
};
type PlanSummary = Placement & { floor: string | null; digest: string };
type PlanImage = { file: Blob; url: string; width: number; height: number };
type Plan = { summary: PlanSummary; image: PlanImage | null };

type Zone = { name: string; floor: string | null; coordinates: number[][][][] };
type Anchor = Position & { anchor: string; name: string | null; kind: string | null };
type AnchorStatus = Anchor & { last_report: number | null; status: "active" | "silent" | "offline" };
type SurveyedAnchor = Position & { anchor: string; label: string };
type Condition = "enters" | "leaves" | "stays" | "missing" | "above" | "below";
type Rule = { name: string; when: Condition; seconds: number | null; count: number | null } & Record<
  "zone" | "device" | "kind" | "tag",
  string | null
>;
type Configuration = { zones: Record<string, Zone>; rules: Record<string, Rule>; anchors: Record<string, Anchor> };
type EnrolledDevice = { device: string; name: string | null; kind: string | null; tags: string[] };
type ObservedDevice = { device: string; rssi: number | null; anchor: string | null; tracked: boolean };

type Fix = Position & {
  id: string;
  ts: number;
  status: "located" | "unknown" | "untrained";
  radius: number | null;
  label: string | null;
  zone: string | null;
  confidence: number | null;
};
type Device = {
  device: string;
  state: "present" | "stale" | "away";
  zone: string | null;
  zones: string[];
  last_heard: number | null;
  fix: Fix | null;
  /** Added by the console: the previous positions on this floor, as x0, y0, x1, y1 and so on. */
  trail: number[];
};
type TruePosition = Point & { device: string; floor: string | null };
type ZoneEvent = { id: string; device: string; ts: number; sequence: number; zone: string | null } & {
  event: "enter" | "exit" | "away";
};
type Alert = { id: string; rule: string; device: string | null; zone: string | null; ts: number; count: number | null };

type Status = {
  lag: { records: number; seconds: number };
  problems: string[];
  last_heard: Record<string, number>;
  active_sites: string[];
};
type AnchorChange = { anchor: string; change: string; previous: string | null; offset_db: number };
type Health = Record<
  "problems" | "silent_anchors" | "new_anchors" | "drifted_labels" | "suggested_labels",
  string[]
> & {
  frames: number;
  silent: boolean;
  replacements: Record<string, string>;
  confusable: Record<string, string[]>;
  anchor_changes: AnchorChange[];
};
type Reject = Record<"reason" | "topic" | "original" | "advice", string> & {
  ts: number;
  offset: number;
  index: number | null;
};

type TrackPoint = Position & { ts: number; until: number; label: string | null; zone: string | null };
type HeatMapCell = Point & { size: number; seconds: number };
type OccupancyInterval = { start: number; peak: number; mean: number };
type Visit = { zone: string; dwell: number };
type TimeRange = { from: number; to: number };

/** A GeoJSON geometry in metres, or a `Circle` with a `radius`. `kind` selects its style. */
type Shape = {
  kind: keyof typeof import("./map/styles.js").STYLE_BY_KIND;
  type: "Point" | "MultiPoint" | "LineString" | "MultiLineString" | "Polygon" | "MultiPolygon" | "Circle";
  coordinates: NestedCoordinates;
  radius?: number;
  id?: string;
  label?: string;
  opacity?: number;
};
type NestedCoordinates = number[] | NestedCoordinates[];
/** A tapped position, and the radius of a tap in metres. */
type MapPick = Point & { tolerance: number };
