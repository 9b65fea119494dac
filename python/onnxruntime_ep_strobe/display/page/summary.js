// The figures at the top, the findings and the notes.
{
  const latency = data.latency_ms;
  const inputs = Object.entries(data.inputs).map(([name, shape]) => `${name} ${shape.join("×")}`);
  if (inputs.length > 4) inputs.splice(3, Infinity, `${inputs.length - 3} more inputs`);
  const merged = data.traces.length > 1 && `${data.traces.length} traces`;
  byId("subtitle").textContent = [
    data.device,
    data.selection,
    ...inputs,
    merged,
    `timed by ${data.timing}`,
  ]
    .filter(Boolean)
    .join("  ·  ");

  addView(() => {
    const { percentiles, spread, itemsPerSecond, parts } = scopeFigures();
    // `strobe profile` takes the latency of the whole from runs that are not in the trace.
    const stated = [latency.median, latency.p95, latency.p99].map((ms) => ms * 1e6);
    const [median, p95, p99] = scope.label ? percentiles : stated;
    const known = (text) => (scope.runs.length ? text : "–");
    const shownSpread = scope.label ? spread : latency.spread;
    const tiles = [
      ["Median", known(duration(median / 1000))],
      ["p95", known(duration(p95 / 1000))],
      ["p99", known(duration(p99 / 1000))],
      ["Spread", shownSpread ? percent(shownSpread) : "–"],
      ["Items/s", known(perSecond(scope.label ? itemsPerSecond : data.items_per_s))],
      ["Timed runs", scope.runs.length.toLocaleString("en")],
      ["Steps", steps.filter((step) => step.runs).length.toLocaleString("en")],
      ["Unattributed", percent(data.unattributed_share)],
    ];
    if ("overhead" in data) {
      const name = data.overhead <= latency.spread ? "Overhead, within noise" : "Overhead";
      tiles.push([name, percent(data.overhead)]);
    }
    showTiles(tiles);

    byId("split-bar").replaceChildren();
    byId("split-legend").replaceChildren();
    for (const [part, name] of Object.entries(data.parts)) {
      const ns = parts[part],
        bar = painted(make("div"), part);
      bar.style.flex = `${ns} 0 0`;
      if (ns) byId("split-bar").append(bar);
      byId("split-legend").append(
        make("span", {}, dot(part), `${name} ${ns ? duration(ns / 1000) : 0}`),
      );
    }
  });

  for (const finding of data.findings) {
    const stake = make("span", { className: "stake" }, duration(finding.at_stake_us));
    const card = make(
      "article",
      { className: "finding" },
      make("h3", {}, finding.title, stake),
      make("p", { className: "quiet" }, finding.evidence),
      make("p", {}, finding.remedy),
    );
    if (finding.steps.length) onChoose(card, () => select(finding.steps, finding.title, "finding"));
    byId("findings").append(card);
  }
  if (!data.findings.length) {
    byId("findings").append(
      make("p", { className: "quiet" }, "None. The time is in the steps below."),
    );
  }

  const lost = [
    ["dropped", data.dropped_steps + data.dropped_records],
    ["untimed", data.untimed_records],
    ["unattributed", data.unattributed_records],
  ]
    .filter(([, count]) => count)
    .map(([kind, count]) => plural(count, `${kind} record`));
  const cut = data.timeline.is_cut ? ["the timeline shows only its first rows"] : [];
  byId("notes").append(...[...data.warnings, ...lost, ...cut].map((note) => make("li", {}, note)));

  for (const family of new Set(steps.map((step) => step.family))) {
    const name = family === "fallback" ? "left to ORT's CPU provider" : family;
    byId("families").append(make("span", {}, dot(family), name));
  }
}
