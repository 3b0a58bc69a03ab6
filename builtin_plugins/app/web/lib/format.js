// Numbers, times and names as the user reads them.

const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" });
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

export function ago(stamp) {
  const seconds = (Date.now() - Date.parse(stamp)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? RELATIVE.format(-Math.floor(seconds / size), unit) : "just now";
}

export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (cost) =>
  cost == null ? "unknown" : `$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`;
export const words = (name) => name.replaceAll(/[-_]/g, " ");
