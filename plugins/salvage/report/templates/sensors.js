const FIRST_SENSORS = 10;

/** On a phone, a table's rows are stacked and each cell shows its own label. */
function labelledCell(text, label, className) {
  const cell = element("td", text, className);
  cell.dataset.label = label;
  return cell;
}

/** The searchable table. Only the rows in view are in the page, however many sensors there are. */
function showSensors({ map, sensors, subsets }, section) {
  const body = section.querySelector("tbody");
  const search = section.querySelector("input");
  const status = section.querySelector(".status");
  const more = section.querySelector(".more");
  const members = subsets.map((subset) => new Set(subset));
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  let key = "missing";
  let direction = -1;
  let limit = FIRST_SENSORS;

  function row(at) {
    const name = element("td", sensors.name[at]);
    const gaps = element("td");
    const tr = element("tr");
    name.append(...sensors.notes[at].flatMap((note) => [" ", element("span", note, "badge")]));
    gaps.append(element("canvas"));
    const ranks = members.flatMap((subset, place) => (subset.has(at) ? [place + 1] : []));
    const figure = (field, label) => labelledCell(sensors[field][at] || "–", label, "number");
    tr.append(
      name,
      figure("share", "Missing"),
      gaps,
      figure("outageText", "Longest outage"),
      figure("range", "Range"),
      labelledCell(ranks.join(", ") || "–", "In sub-sets"),
    );
    return tr;
  }

  function draw() {
    const words = search.value.toLowerCase();
    const values = sensors[key];
    const found = [...values.keys()]
      .filter((at) => [sensors.name[at], ...sensors.notes[at]].some((text) => text.toLowerCase().includes(words)))
      .sort((a, b) => direction * (key === "name" ? byName(values[a], values[b]) : values[a] - values[b]));
    body.replaceChildren(...found.slice(0, limit).map(row));
    const width = Math.max(1, body.querySelector("canvas")?.clientWidth ?? 1);
    body.querySelectorAll("canvas").forEach((canvas, place) => {
      Object.assign(canvas, { width, height: 1 });
      paint(canvas.getContext("2d"), [shrink([map.gaps[found[place]]], width)], "lost", [0, 0, width, 1]);
    });
    status.textContent = found.length
      ? `Showing ${number(body.rows.length)} of ${number(found.length)}`
      : "No sensor matches";
    more.hidden = found.length <= limit;
  }

  for (const button of section.querySelectorAll("[data-sort]")) {
    button.addEventListener("click", () => {
      const wanted = button.dataset.sort;
      if (wanted === key) direction = -direction;
      else direction = wanted === "name" ? 1 : -1;
      key = wanted;
      section.querySelector("[aria-sort]").removeAttribute("aria-sort");
      button.parentElement.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      draw();
    });
  }
  search.addEventListener("input", () => {
    limit = FIRST_SENSORS;
    draw();
  });
  more.addEventListener("click", () => {
    limit += 50;
    draw();
  });
  keepDrawn(section, draw);
}

const MAX_OUTAGES = 50;

/** Without a filter the page lists the longest outages of all. With one, it lists those of each matching sensor. */
function showOutages({ sensors }, section) {
  const [longest, matching] = section.querySelectorAll("tbody");
  const labels = [...section.querySelectorAll("th")].map((heading) => heading.textContent);
  const search = section.querySelector("input");

  function row({ name, cells }) {
    const tr = element("tr");
    tr.append(element("td", name));
    tr.append(...labels.slice(1).map((label, at) => labelledCell(cells[at], label, "whole")));
    return tr;
  }

  function filter(text) {
    search.value = text;
    const words = text.toLowerCase();
    const matches = [...sensors.name.keys()].filter((at) => words && sensors.name[at].toLowerCase().includes(words));
    const found = matches
      .flatMap((at) => sensors.outages[at].map((outage) => ({ name: sensors.name[at], ...outage })))
      .sort((a, b) => b.length - a.length);
    longest.hidden = Boolean(words);
    matching.replaceChildren(...found.slice(0, MAX_OUTAGES).map(row));
    const total = matches.reduce((sum, at) => sum + sensors.outageCount[at], 0);
    const shown = `${number(matching.rows.length)} of ${counted(total, "outage")} in ${counted(matches.length, "sensor")}`;
    section.querySelector(".status").textContent = words ? shown : "";
  }

  for (const input of document.querySelectorAll("[type=search]")) {
    input.addEventListener("input", () => filter(input.value));
  }
}
