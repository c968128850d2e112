const style = getComputedStyle(document.documentElement);

// theme reads one of the style sheet's variables.
export const theme = (name) => style.getPropertyValue(`--${name}`).trim();

const nodeColours = ["#7fb4ff", "#c9a2ff", "#9bd67f", "#f2d070", "#ff9ec4", "#a9b8c9"];

export const nodeColour = (id) => nodeColours[(id - 1) % nodeColours.length];

// The ramp only ever gets lighter, so it can be read without telling hues apart.
const ramp = [[13, 15, 20], [45, 27, 92], [125, 40, 125], [214, 70, 84], [250, 150, 55], [255, 240, 170]];

// heatColour takes a fraction of the peak. The root keeps ordinary load visible beside a hot key.
export function heatColour(fraction) {
  const at = Math.min(fraction, 1) ** 0.4 * (ramp.length - 1);
  const low = Math.min(Math.floor(at), ramp.length - 2);
  return `rgb(${ramp[low].map((from, i) => Math.round(from + (ramp[low + 1][i] - from) * (at - low)))})`;
}
