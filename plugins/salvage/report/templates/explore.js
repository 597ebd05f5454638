// Every value of a chart can be reached by pointer, by touch and by keyboard.

const TIP_OFFSET = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

/** Show the tooltip beside a point of the window. It goes above where there is no room below, or a finger is in the way. */
function showTip(text, x, y, isTouch = false) {
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = "0"; // so that it is measured at its full width
  tip.style.left = `${clamp(x + TIP_OFFSET, 0, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
  const isAbove = isTouch || y + TIP_OFFSET + tip.offsetHeight > innerHeight;
  const top = isAbove ? y - 2 * TIP_OFFSET - tip.offsetHeight : y + TIP_OFFSET;
  tip.style.top = `${clamp(top, 0, innerHeight - tip.offsetHeight)}px`;
}

function hideTip() {
  tip.hidden = true;
  cursor.hidden = true;
}

/**
 * Let a chart be explored as a grid of cells. Places are in pixels from the chart's top left corner.
 *
 * `chart` has `size()` giving [columns, rows], `cellAt(x, y)`, `placeOf(column, row)` and `describe(column, row)`.
 * Its `choose(column, row)`, if any, is called on a click, a tap or Enter.
 */
function explore(target, chart) {
  let cell = [0, 0];

  function pointAt(event) {
    const box = target.getBoundingClientRect();
    const [columns, rows] = chart.size();
    const [column, row] = chart.cellAt(event.clientX - box.left, event.clientY - box.top);
    cell = [clamp(column, 0, columns - 1), clamp(row, 0, rows - 1)];
    cursor.hidden = true;
    if (columns && rows) showTip(chart.describe(...cell), event.clientX, event.clientY, event.pointerType === "touch");
  }

  function step(across, down) {
    const [columns, rows] = chart.size();
    if (!columns || !rows) return;
    cell = [clamp(cell[0] + across, 0, columns - 1), clamp(cell[1] + down, 0, rows - 1)];
    const box = target.getBoundingClientRect();
    const [x, y] = chart.placeOf(...cell);
    Object.assign(cursor.style, { left: `${box.left + x}px`, top: `${box.top + y}px` });
    cursor.hidden = false;
    showTip(chart.describe(...cell), box.left + x, box.top + y);
  }

  target.tabIndex = 0;
  target.addEventListener("pointermove", pointAt);
  target.addEventListener("pointerdown", pointAt);
  target.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && hideTip());
  target.addEventListener("click", () => chart.choose?.(...cell));
  target.addEventListener("blur", hideTip);
  target.addEventListener("focus", () => target.matches(":focus-visible") && requestAnimationFrame(() => step(0, 0)));
  target.addEventListener("keydown", (event) => {
    const stride = event.shiftKey ? 20 : 1;
    const [across, down] = ARROWS[event.key] ?? [];
    if (across || (down && chart.size()[1] > 1)) step(across * stride, down * stride);
    else if (event.key === "Home") step(-Infinity, 0);
    else if (event.key === "End") step(Infinity, 0);
    else if (event.key === "Enter") chart.choose?.(...cell);
    else if (event.key === "Escape") hideTip();
    else return;
    event.preventDefault();
  });
}

/** Explore a chart whose children each carry their own text, from left to right. */
function exploreSteps(target) {
  const steps = [...target.querySelectorAll("[data-tip]")];

  function placeOf(column) {
    const box = target.getBoundingClientRect();
    const own = steps[column].getBoundingClientRect();
    return [own.left + own.width / 2 - box.left, own.top + own.height / 2 - box.top];
  }

  function cellAt(x) {
    const distances = steps.map((_, column) => Math.abs(placeOf(column)[0] - x));
    return [distances.indexOf(Math.min(...distances)), 0];
  }

  explore(target, { size: () => [steps.length, 1], cellAt, placeOf, describe: (column) => steps[column].dataset.tip });
}

/** Explore a strip that has one cell for each bin of the map. */
function exploreStrip(target, bins, describe) {
  explore(target, {
    size: () => [bins, 1],
    cellAt: (x) => [Math.floor((x / target.clientWidth) * bins), 0],
    placeOf: (bin) => [((bin + 0.5) / bins) * target.clientWidth, target.clientHeight / 2],
    describe,
  });
}
