// What the user chose about the app's looks. It is kept in cookies, as the port is new at each
// start and every other kind of storage belongs to one port.

const YEAR_SECONDS = 365 * 24 * 3600;

export function preference(name) {
  return document.cookie.match(new RegExp(`(?:^|; )clio-${name}=([\\w.]+)`))?.[1];
}

export function savePreference(name, value) {
  document.cookie = `clio-${name}=${value}; max-age=${YEAR_SECONDS}; path=/; samesite=strict`;
}

export const savedTheme = () => preference("theme") ?? "system";

export function useTheme(theme) {
  savePreference("theme", theme);
  document.documentElement.dataset.theme = theme;
}
