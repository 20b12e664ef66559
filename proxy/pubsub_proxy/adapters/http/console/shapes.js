// Makes the shapes of `within` from drawn points, and turns any shape into rings for drawing.

import { METRES_PER_DEGREE } from "./viewport.js";

const CIRCLE_CORNERS = 96;
const RADIAN = Math.PI / 180;

export function box([lon1, lat1], [lon2, lat2]) {
  return {
    bbox: [Math.min(lon1, lon2), Math.min(lat1, lat2), Math.max(lon1, lon2), Math.max(lat1, lat2)],
  };
}

export function circle(center, edge) {
  const [[lon1, lat1], [lon2, lat2]] = [center, edge].map((at) =>
    at.map((degrees) => degrees * RADIAN),
  );
  const haversine =
    Math.sin((lat2 - lat1) / 2) ** 2 +
    Math.cos(lat1) * Math.cos(lat2) * Math.sin((lon2 - lon1) / 2) ** 2;
  const metres = ((2 * Math.asin(Math.min(1, Math.sqrt(haversine)))) / RADIAN) * METRES_PER_DEGREE;
  return { center, radius_m: +metres.toPrecision(3) };
}

export function polygon(corners) {
  return { type: "Polygon", coordinates: [[...corners, corners[0]]] };
}

/** Rings of [lon, lat]. A malformed shape has none; the broker will refuse it, and say why. */
export function ringsOf(shape) {
  try {
    const rings = anyRings(shape);
    return rings.flat().every((at) => [at[0], at[1]].every(Number.isFinite)) ? rings : [];
  } catch {
    return [];
  }
}

function anyRings(shape) {
  if (shape.type === "Feature") return anyRings(shape.geometry);
  if (shape.type === "FeatureCollection") return shape.features.flatMap(anyRings);
  if (shape.type === "GeometryCollection") return shape.geometries.flatMap(anyRings);
  if (shape.type === "Polygon") return shape.coordinates.map((ring) => [...ring]);
  if (shape.type === "MultiPolygon") return shape.coordinates.flat().map((ring) => [...ring]);
  if (shape.center) return [circleRing(shape.center, shape.radius_m)];
  const [west, south, east, north] = shape.bbox;
  const spans =
    west > east
      ? [
          [west, 180],
          [-180, east],
        ]
      : [[west, east]];
  return spans.map(([from, to]) => [
    [from, south],
    [to, south],
    [to, north],
    [from, north],
  ]);
}

function circleRing([lon, lat], radiusM) {
  const arc = (radiusM / METRES_PER_DEGREE) * RADIAN;
  const [sinLat, cosLat] = [Math.sin(lat * RADIAN), Math.cos(lat * RADIAN)];
  return Array.from({ length: CIRCLE_CORNERS }, (_, index) => {
    const bearing = (2 * Math.PI * index) / CIRCLE_CORNERS;
    const sinEdge = sinLat * Math.cos(arc) + cosLat * Math.sin(arc) * Math.cos(bearing);
    const east = Math.atan2(
      Math.sin(bearing) * Math.sin(arc) * cosLat,
      Math.cos(arc) - sinLat * sinEdge,
    );
    return [lon + east / RADIAN, Math.asin(sinEdge) / RADIAN];
  });
}
