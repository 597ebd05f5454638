// The scripts are joined in the order of their names, into one module. Users' text goes in as text, never as HTML.

const FULL = 15; // the level of a bin in which every row counts
const themeListeners = [];
const tip = document.getElementById("tip");
const cursor = document.getElementById("cursor");
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** A colour of the style sheet, as the theme has it now. */
function colour(name) {
  tip.style.outlineColor = `var(--${name})`;
  return getComputedStyle(tip).outlineColor;
}

/** Inside Airflow, follow its theme and not the system's. */
function followTheme() {
  const changed = () => themeListeners.forEach((listener) => listener());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
  const host = frameElement?.ownerDocument.documentElement;
  if (!host) return;
  const copy = () => {
    document.documentElement.style.colorScheme = host.classList.contains("dark") ? "dark" : "light";
    changed();
  };
  new MutationObserver(copy).observe(host, { attributeFilter: ["class"] });
  copy();
}

/** A frame of Airflow may not load another page in its place, so links to Airflow's pages go through its router. */
function linkToAirflow() {
  if (!frameElement) return;
  for (const link of document.querySelectorAll("a[data-airflow]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      parent.history.pushState(null, "", link.href);
      parent.dispatchEvent(new parent.PopStateEvent("popstate"));
    });
  }
}

async function decompress(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length).map((_, at) => packed.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** The run's data, with each grid as a list of strips. */
async function loadData(source) {
  const { map, table } = JSON.parse(source.textContent);
  for (const grid of ["gaps", "drawn", "kept", "drawn_kept"]) {
    const bytes = await decompress(map[grid]);
    map[grid] = Array.from({ length: bytes.length / map.bins }, (_, n) =>
      bytes.subarray(n * map.bins, (n + 1) * map.bins),
    );
  }
  return { map, ...JSON.parse(new TextDecoder().decode(await decompress(table))) };
}

/** The time, or else the row, at which a bin of the map starts. */
function binStart(map, bin) {
  return map.times ? (map.times[bin] ?? "no time") : `row ${number(map.first_rows[bin])}`;
}

/** Size a canvas to the screen's pixels, and give a pen that draws in CSS pixels. */
function penFor(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/** Draw now, and again when the width or the theme changes. */
function keepDrawn(section, draw) {
  let width = section.clientWidth;
  new ResizeObserver(() => {
    if (width !== section.clientWidth) requestAnimationFrame(draw);
    width = section.clientWidth;
  }).observe(section);
  themeListeners.push(draw);
  draw();
}

/** The mean of strips over `width` equal steps, from 0 to 1. Each bin counts in some step, so none is lost. */
function shrink(strips, width, full = FULL) {
  const bins = strips[0].length;
  return new Float32Array(width).map((_, x) => {
    const start = Math.floor((x * bins) / width);
    const stop = Math.max(start + 1, Math.floor(((x + 1) * bins) / width));
    let sum = 0;
    for (const strip of strips) for (let bin = start; bin < stop; bin++) sum += strip[bin];
    return sum / (full * strips.length * (stop - start));
  });
}

/** Paint lines of shares into a box. Even the least share is plain to see, so that short outages stay visible. */
function paint(pen, lines, name, box, opacity = (share) => 0.3 + 0.7 * share) {
  const image = new ImageData(lines[0].length, lines.length);
  const [red, green, blue] = colour(name).match(/[\d.]+/g);
  const pixels = new Uint32Array(image.data.buffer);
  lines.forEach((line, y) =>
    line.forEach((share, x) => {
      if (share) pixels[y * line.length + x] = ((255 * opacity(share)) << 24) | (blue << 16) | (green << 8) | red;
    }),
  );
  const picture = new OffscreenCanvas(image.width, image.height);
  picture.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, ...box);
}
