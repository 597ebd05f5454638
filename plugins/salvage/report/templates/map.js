const NAMED = 60; // the most sensors that each get a label
const MOST_OUTLINES = 3;
const FONT = "11px Inter, system-ui, sans-serif";
const LINE = 13;
const TOP = 14;
const AXIS = 24;
const LABEL_SHARE = 0.3; // of the width; names that need more go above their strips

/** Which sensors and bins the map shows, in what order, and which of them are the sub-set's. */
function arrange({ map, sensors, greedyOrder, subsets }, order, subset, search) {
  const inside = new Set(subsets[subset]);
  const everyone = sensors.name.keys();
  const members = [...(order === "source" ? everyone : new Set([...greedyOrder, ...everyone]))];
  const view = {
    inside,
    bins: [...map.gaps[0].keys()],
    full: FULL,
    strip: (at) => map.gaps[at],
    kept: map.kept[subset],
  };
  if (order === "gathered") {
    members.sort((a, b) => inside.has(b) - inside.has(a));
    const kept = map.drawn_kept[subset];
    const firstDifference = (a, b) => {
      const strip = map.drawn[members.find((at) => map.drawn[at][a] !== map.drawn[at][b])];
      return strip ? strip[a] - strip[b] : 0;
    };
    view.bins.sort((a, b) => (kept ? kept[b] - kept[a] : 0) || firstDifference(a, b));
    const sorted = (strip) => strip?.map((_, at) => strip[view.bins[at]]);
    Object.assign(view, { full: 1, strip: (at) => sorted(map.drawn[at]), kept: sorted(kept) });
  }
  return { ...view, members: members.filter((at) => sensors.name[at].toLowerCase().includes(search.toLowerCase())) };
}

/** The pixels at which each stretch of shares starts and ends. Many stretches count as one: their outlines would hide the gaps. */
function spans(shares, step) {
  const edges = [...shares, 0].flatMap((share, at) => (!share !== !shares[at - 1] ? [Math.round(at * step)] : []));
  if (edges.length > 2 * MOST_OUTLINES) return [[edges[0], edges.at(-1)]];
  return edges.flatMap((start, at) => (at % 2 ? [] : [[start, edges[at + 1]]]));
}

function fitted(pen, text, width) {
  if (pen.measureText(text).width <= width) return text;
  // Tag names differ at both ends more than in the middle.
  const cut = (keep) => `${text.slice(0, keep)}…${text.slice(-keep)}`;
  let keep = Math.min(60, text.length >> 1);
  while (keep > 1 && pen.measureText(cut(keep)).width > width) keep--;
  return cut(keep);
}

function drawLabels(pen, names, [left, top, , height]) {
  const every = names.length <= NAMED ? 1 : Math.ceil((names.length * 2 * LINE) / height);
  pen.textAlign = "right";
  for (let at = 0; at < names.length; at += every) {
    pen.fillText(fitted(pen, names[at], left - 10), left - 8, top + ((at + 0.5) * height) / names.length);
  }
}

/** Write each name in the upper half of its own strip, where it has the whole width. */
function drawLabelsAbove(pen, names, [left, top, width, height]) {
  const strip = height / names.length;
  pen.textAlign = "left";
  names.forEach((name, at) => {
    pen.clearRect(left, top + at * strip, width, strip - LINE + 2);
    pen.fillText(fitted(pen, name, width), left, top + at * strip + LINE - 2);
  });
}

function drawAxis(pen, label, bins, [left, top, width, height]) {
  const steps = Math.max(1, Math.min(bins - 1, Math.floor(width / 190)));
  for (let step = 0; step <= steps; step++) {
    const x = left + (step * (width - 1)) / steps;
    pen.textAlign = step === 0 ? "left" : step === steps ? "right" : "center";
    pen.fillRect(x, top + height, 1, 4);
    pen.fillText(label(step / steps), x, top + height + 14);
  }
}

/** Tint the sub-set's cells, mark its rows above and its columns beside, and outline it. */
function drawSubset(pen, view, bands, steps, box) {
  const [left, top, width, height] = box;
  const across = shrink([view.kept], steps, view.full);
  const down = bands.map((band) => band.filter((at) => view.inside.has(at)).length / band.length);
  paint(
    pen,
    down.map((share) => across.map((kept) => kept * share)),
    "good",
    box,
    (share) => 0.2 * share,
  );
  paint(pen, [across], "good", [left, top - 9, width, 5], (share) => share);
  paint(
    pen,
    down.map((share) => [share]),
    "good",
    [left + width + 4, top, 5, height],
    (share) => share,
  );
  const dx = width / steps;
  const dy = height / bands.length;
  pen.strokeStyle = colour("good");
  for (const [y0, y1] of spans(down, dy)) {
    for (const [x0, x1] of spans(across, dx)) pen.strokeRect(left + x0 + 0.5, top + y0 + 0.5, x1 - x0 - 1, y1 - y0 - 1);
  }
}

function describeBin(map, sensor, bin) {
  const level = map.gaps[sensor][bin];
  return `${level ? (level < FULL ? "Partly missing" : "Missing") : "Observed"} at ${binStart(map, bin)}`;
}

function showMap(data, section) {
  const { map, sensors, rows } = data;
  const canvas = section.querySelector("canvas");
  const outline = section.querySelector("select");
  const search = section.querySelector("[type=search]");
  const zoomOut = section.querySelector("button");
  const status = section.querySelector(".status");
  const order = () => section.querySelector("[name=order]:checked").value;
  let view, zoomed, shown, box;

  function axisLabel(share) {
    if (order() === "gathered") return `${Math.round(100 * share)}%${share ? "" : " of rows"}`;
    if (share === 1) return map.times ? (map.last_time ?? "no time") : `row ${number(rows - 1)}`;
    return binStart(map, Math.floor(share * map.bins));
  }

  function draw() {
    shown = zoomed ?? view.members;
    const isNamed = shown.length <= NAMED;
    const names = shown.map((at) => sensors.name[at]);
    const ruler = Object.assign(canvas.getContext("2d"), { font: FONT });
    const widest = Math.max(0, ...names.slice(0, 500).map((name) => ruler.measureText(name).width)) + 12;
    const labelsFit = widest <= LABEL_SHARE * canvas.clientWidth;
    const strip = !labelsFit ? 2 * LINE + 4 : shown.length > 16 ? LINE : 2 * LINE;
    const height = isNamed ? shown.length * strip : 480;
    canvas.style.height = `${TOP + height + AXIS}px`;
    canvas.style.cursor = isNamed ? "" : "zoom-in";
    zoomOut.hidden = !zoomed;
    status.textContent = [
      shown.length < sensors.name.length ? `${number(shown.length)} of ` : "",
      counted(sensors.name.length, "sensor"),
      order() === "gathered" && map.bins < rows ? `, in ${number(map.bins)} random rows` : "",
      isNamed ? "." : ". Click to zoom in.",
    ].join("");
    const pen = Object.assign(penFor(canvas), { font: FONT, textBaseline: "middle" });
    const left = labelsFit ? Math.ceil(widest) : 0;
    box = [left, TOP, canvas.clientWidth - left - 10, height];
    if (!shown.length || box[2] < 1) return;

    const count = Math.min(shown.length, isNamed ? NAMED : Math.floor(height * devicePixelRatio));
    const edge = (band) => Math.floor((band * shown.length) / count);
    const bands = Array.from({ length: count }, (_, band) => shown.slice(edge(band), edge(band + 1)));
    const steps = Math.min(map.bins, Math.floor(box[2] * devicePixelRatio));
    pen.fillStyle = colour("track");
    pen.fillRect(...box);
    if (view.kept) drawSubset(pen, view, bands, steps, box);
    paint(
      pen,
      bands.map((band) => shrink(band.map(view.strip), steps, view.full)),
      "lost",
      box,
    );
    pen.fillStyle = colour("soft");
    if (labelsFit) drawLabels(pen, names, box);
    else if (isNamed) drawLabelsAbove(pen, names, box);
    drawAxis(pen, axisLabel, map.bins, box);
  }

  function rearrange() {
    view = arrange(data, order(), Number(outline.value), search.value);
    zoomed = undefined;
  }

  function describe(column, line) {
    const sensor = shown[line];
    const title = `${sensors.name[sensor]}: ${sensors.share[sensor]} missing`;
    return order() === "gathered" ? title : `${title}\n${describeBin(map, sensor, view.bins[column])}`;
  }

  function zoomIn(_, line) {
    if (shown.length <= NAMED) return;
    const count = Math.max(40, Math.floor(shown.length / 25));
    const start = clamp(line - Math.floor(count / 2), 0, shown.length - count);
    zoomed = shown.slice(start, start + count);
    draw();
  }

  explore(canvas, {
    size: () => [map.bins, shown.length],
    cellAt: (x, y) => [Math.floor(((x - box[0]) / box[2]) * map.bins), Math.floor(((y - TOP) / box[3]) * shown.length)],
    placeOf: (column, line) => [
      box[0] + ((column + 0.5) * box[2]) / map.bins,
      TOP + ((line + 0.5) * box[3]) / shown.length,
    ],
    describe,
    choose: zoomIn,
  });
  for (const [control, event] of [
    [section, "input"],
    [zoomOut, "click"],
  ]) {
    control.addEventListener(event, () => {
      rearrange();
      draw();
    });
  }
  rearrange();
  keepDrawn(section, draw);
}
