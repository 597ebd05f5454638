function showSubsets({ map, sensors, subsets }, section) {
  const strips = section.querySelectorAll(".coverage");
  keepDrawn(section, () => {
    for (const canvas of strips) {
      const pen = Object.assign(penFor(canvas), { fillStyle: colour("good") });
      pen.resetTransform();
      shrink([map.kept[canvas.dataset.subset]], canvas.width).forEach((share, x) => {
        pen.fillRect(x, canvas.height, 1, -share * canvas.height);
      });
    }
  });
  for (const canvas of strips) {
    exploreStrip(canvas, map.bins, (bin) => {
      const level = map.kept[canvas.dataset.subset][bin];
      const share = level === FULL ? "All" : level ? `About ${Math.round((100 * (level - 0.5)) / (FULL - 1))}%` : "None";
      return `${share} of the rows kept at ${binStart(map, bin)}`;
    });
  }
  for (const details of section.querySelectorAll("details")) {
    details.addEventListener("toggle", () => {
      const inside = new Set(subsets[details.dataset.subset]);
      const listed = (isInside) => sensors.name.filter((_, at) => inside.has(at) === isInside).join(", ") || "None";
      details.querySelector(".inside").textContent = listed(true);
      details.querySelector(".outside").textContent = listed(false);
    });
  }
}

/** The sensors of the best sub-set of this width, from the changes between one width and the next. */
function sensorsAt(frontier, width) {
  const members = new Set();
  for (let step = 0; step < width; step++) {
    frontier.added[step].forEach((sensor) => members.add(sensor));
    frontier.removed[step].forEach((sensor) => members.delete(sensor));
  }
  return members;
}

function describeWidth(frontier, width) {
  const title = counted(width, "column");
  const best = frontier.rows[width - 1];
  const bound = frontier.bound[width - 1];
  if (!best) {
    const reason = frontier.isConstrained ? "No sub-set meets the constraints" : "No row is complete";
    return `${title}\n${bound ? "No sub-set was found" : reason}`;
  }
  const line = (label, rows) => `${label}: ${counted(rows, "row")}, ${counted(rows * width, "cell")}`;
  const lines = [title, line(best < bound ? "Best found" : "Optimal", best)];
  if (frontier.greedyRows[width - 1]) lines.push(line("Greedy", frontier.greedyRows[width - 1]));
  if (best < bound) lines.push(line("At most", bound));
  return lines.join("\n");
}

/** The terms and values that set a width beside sub-set 1. */
function compareWidth({ frontier, sensors, subsets }, width) {
  const rows = frontier.rows[width - 1];
  const facts = [["Best sub-set", describeWidth(frontier, width).split("\n")[1]]];
  if (!rows) return facts;
  const lost = frontier.firstRows - rows;
  facts.push([lost < 0 ? "Rows gained" : "Rows lost", number(Math.abs(lost))]);
  if (frontier.added) {
    const members = sensorsAt(frontier, width);
    const first = new Set(subsets[0]);
    const onlyIn = (one, other) => [...one].filter((at) => !other.has(at)).map((at) => sensors.name[at]);
    facts.push(["Sensors gained", onlyIn(members, first).join(", ") || "None"]);
    facts.push(["Sensors lost", onlyIn(first, members).join(", ") || "None"]);
  }
  facts.push(["To publish it", element("code", `min_columns: ${width}\nmin_rows: ${rows}`, "paste")]);
  return facts;
}

function showFrontier(data, section) {
  const widths = data.frontier.rows.length;
  const inputs = section.querySelectorAll("input");

  function pick(width) {
    for (const input of inputs) input.value = width;
    for (const line of section.querySelectorAll(".picked")) line.style.left = `${(100 * width) / widths}%`;
    const entries = compareWidth(data, width).flatMap(([term, value]) => {
      const description = element("dd");
      description.append(value);
      return [element("dt", term), description];
    });
    section.querySelector("#picked").replaceChildren(...entries);
  }

  for (const input of inputs) {
    input.addEventListener("input", () => input.value && pick(clamp(Math.round(input.valueAsNumber), 1, widths)));
  }
  for (const plot of section.querySelectorAll(".frontier")) {
    explore(plot, {
      size: () => [widths, 1],
      cellAt: (x) => [Math.round((x / plot.clientWidth) * widths) - 1, 0],
      placeOf: (column) => [((column + 1) / widths) * plot.clientWidth, plot.clientHeight],
      describe: (column) => describeWidth(data.frontier, column + 1),
      choose: (column) => pick(column + 1),
    });
  }
  pick(inputs[0].valueAsNumber);
}
