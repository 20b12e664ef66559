// Finds the coordinates in events, and joins them into trails.

const LATITUDE = /^(.*?)(?:latitude|lat)$/i;
const LONGITUDES = ["lon", "lng", "long", "longitude"];
const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?$/;
const TRAIL_POINTS_MAX = 40;
const CANDIDATES_MAX = 24;

/** Where an event has its position, as the `key` (and `as`) of a `within`; null if it has none. */
export function findSource(fields) {
  const spelled = new Map([...fields.keys()].map((path) => [path.toLowerCase(), path]));
  for (const [path, value] of fields) {
    const prefix = LATITUDE.exec(path)?.[1].toLowerCase();
    const lon = LONGITUDES.map((name) => spelled.get(prefix + name)).find(Boolean);
    let source = null;
    if (prefix !== undefined && lon) {
      const isText = [value, fields.get(lon)].some((each) => typeof each === "string");
      source = { key: { lat: path, lon }, ...(isText && { as: "number" }) };
    } else if (value === "Point" && path.endsWith(".type")) {
      source = { key: path.slice(0, -".type".length) };
    }
    if (source && positionOf(fields, source)) return source;
  }
  return null;
}

/** [lon, lat], or null. */
export function positionOf(fields, { key, as }) {
  const found =
    typeof key === "string"
      ? fields.get(`${key}.coordinates`)
      : [fields.get(key.lon), fields.get(key.lat)];
  if (!Array.isArray(found)) return null;
  const [lon, lat] = found.map((each) =>
    as && typeof each === "string" && NUMBER.test(each) ? +each : each,
  );
  const isValid = [lon, lat].every(Number.isFinite) && Math.abs(lon) <= 180 && Math.abs(lat) <= 90;
  return isValid ? [lon, lat] : null;
}

/** The paths that could tell one moving thing from another, the likeliest first. */
export function trackCandidates(fields) {
  const isName = (path) =>
    /(?:^|[._])(?:id|mmsi|imo|vin|icao24|callsign)$/i.test(path) || /[a-z]Id$/.test(path);
  const isLabel = (value) =>
    typeof value === "string" && !/^\d{4}-\d\d-|^Point$|^-?\d+\.\d+$/.test(value);
  const paths = [...fields.keys()];
  const ranked = new Set([
    ...paths.filter(isName),
    ...paths.filter((path) => isLabel(fields.get(path))),
  ]);
  return [...ranked].slice(0, CANDIDATES_MAX);
}

/** Each trail is {name, points}. An event without the path `trackBy` is a nameless trail of its own. */
export function trailsOf(events, source, trackBy) {
  const trails = new Map();
  for (const event of events) {
    const position = positionOf(event.fields, source);
    if (!position) continue;
    const value = trackBy ? event.fields.get(trackBy) : undefined;
    const name = typeof value === "string" ? value : JSON.stringify(value);
    // Two orgs may use the same name for different things.
    const key = name === undefined ? event : `${event.publisher}/${name}`;
    if (!trails.has(key)) trails.set(key, { name, points: [] });
    const { points } = trails.get(key);
    if (points.push(position) > TRAIL_POINTS_MAX) points.shift();
  }
  return [...trails.values()];
}
