followTheme();
linkToAirflow();
document.querySelectorAll("[data-steps]").forEach(exploreSteps);
addEventListener("pointercancel", hideTip); // a touch has turned into scrolling
if (document.getElementById("data")) {
  const data = await loadData(document.getElementById("data"));
  const sections = { frontier: showFrontier, subsets: showSubsets, map: showMap, outages: showOutages, sensors: showSensors };
  for (const [id, show] of Object.entries(sections)) {
    if (document.getElementById(id)) show(data, document.getElementById(id));
  }
}
document.body.dataset.ready = "true";
