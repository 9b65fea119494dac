// The models and their shares of the time, the user's spans, the workloads, and latency by size.
{
  const MAX_POINTS = 2000;
  const FIGURES = [
    ["Share", (row) => percent(row.share)],
    ["Runs", (row) => row.runs?.toLocaleString("en") ?? ""],
    ["Median", (row) => (row.latency_ms ? duration(row.latency_ms.median * 1000) : "")],
    ["p99", (row) => (row.latency_ms ? duration(row.latency_ms.p99 * 1000) : "")],
    ["Items/s", (row) => (row.latency_ms ? perSecond(row.items_per_s) : "")],
  ];
  const bytesOrNothing = (bytes) => (typeof bytes === "number" ? volume(bytes) : "");
  const sessionOf = (run) => data.workloads[run.shown].session;

  function chooser(line, id, test, label) {
    line.classList.toggle("picked", scope.id === id);
    onChoose(line, () => filterRuns(test, label, id));
  }

  function drawSessions() {
    const rows = data.sessions.map((each, index) => ({ ...each, colour: colourOf(index) }));
    rows.push({ model: "outside all models", share: data.outside_share, colour: "frame" });
    byId("shares").replaceChildren(
      ...rows.map((row) => {
        const part = withTip(painted(make("div"), row.colour), () => [
          row.model,
          percent(row.share),
        ]);
        part.style.flex = `${1000 * row.share} 0 0`;
        return part;
      }),
    );
    const columns = [
      ...FIGURES,
      ["Weights", (row) => bytesOrNothing(row.weights_bytes)],
      ["Device", (row) => row.device ?? "", true],
      ["Model", (row) => [dot(row.colour), row.model], true],
    ];
    fillTable(byId("sessions"), columns, rows, (line, row, index) => {
      if (row.runs) chooser(line, `session ${index}`, (run) => sessionOf(run) === index, row.model);
    });
  }

  function drawWorkloads() {
    const columns = [
      ...FIGURES,
      ["Peak", (row) => bytesOrNothing(row.peak_bytes)],
      ["Workload", (row) => (hasModels ? [dot(colourOf(row.session)), row.name] : row.name), true],
    ];
    fillTable(byId("workloads"), columns, data.workloads, (line, row, index) => {
      const label = hasModels ? `${modelOf(row)}, ${row.name}` : row.name;
      line.lastChild.title = label;
      chooser(line, `workload ${index}`, (run) => run.shown === index, label);
    });
  }

  // Sizes mean something only within one model, and one phase of a decoder.
  const seriesOf = (row) => [hasModels && modelOf(row), row.phase].filter(Boolean).join(", ");
  const series = new Map();
  for (const run of runs.filter((each) => each.is_timed)) {
    const name = seriesOf(data.workloads[run.shown]);
    if (!series.has(name)) series.set(name, []);
    series.get(name).push(run);
  }
  const sizeOf = (run) => data.traffic.workloads[run.workload][0];

  function drawSizes() {
    const chosen = new Set(scope.runs);
    const inScope = [...series.keys()].filter((name) =>
      series.get(name).some((run) => chosen.has(run)),
    );
    if (inScope.length && !inScope.includes(byId("curve").value)) byId("curve").value = inScope[0];
    const all = series.get(byId("curve").value);
    const shown = all.filter((_, at) => at % Math.ceil(all.length / MAX_POINTS) === 0);
    const unit = data.traffic.workloads[all[0].workload][1];
    const pen = plot(
      byId("by-size"),
      {
        values: shown.map(sizeOf),
        label: unit === "elements" ? "elements of the largest input that varies" : unit,
      },
      {
        values: shown.map((run) => run.length / 1000),
        label: "latency of each run",
        format: roundDuration,
      },
    );
    for (const run of shown) {
      const row = data.workloads[run.shown];
      pen.point(sizeOf(run), run.length / 1000, {
        colour: colourOf(row.session),
        isFaded: !chosen.has(run),
        tip: () => [row.name, `${duration(run.length / 1000)} at ${sizeOf(run)} ${unit}`],
        onclick: () => filterRuns((each) => each === run, row.name, `run ${run.index}`),
      });
    }
  }

  if (data.is_program) {
    byId("program").hidden = false;
    byId("recorded").textContent =
      `shares of the ${duration(data.recorded_ms * 1000)} recorded; click one to filter the page`;
    addView(drawSessions);
    const columns = [
      ["Total", (span) => duration(span.total_ms * 1000)],
      ["Count", (span) => span.count.toLocaleString("en")],
      ["Median", (span) => duration(span.median_ms * 1000)],
      ["In models", (span) => percent(span.in_runs_share)],
      ["Span", (span) => span.name, true],
    ];
    fillTable(byId("spans"), columns, data.spans.slice(0, 50));
  }
  if (data.workloads.length > data.sessions.length || data.workloads.some((each) => each.range)) {
    for (const section of document.querySelectorAll(".traffic")) section.hidden = false;
    const variety = (name) => new Set(series.get(name).map(sizeOf)).size;
    const names = [...series.keys()].sort((a, b) => variety(b) - variety(a));
    byId("curve").append(...names.map((name) => make("option", { value: name }, name)));
    byId("curve").hidden = series.size < 2;
    byId("curve").onchange = () => (scope.label ? filterRuns(null) : drawSizes());
    addView(drawWorkloads);
    addView(drawSizes);
  }
  for (const { model, generation } of data.sessions.filter((each) => each.generation)) {
    const {
      first_token_ms: wait,
      prompt_tokens_per_s: reading,
      tokens_per_s: writing,
    } = generation;
    const figures = [
      wait && `${duration(wait * 1000)} to the first token`,
      reading && `${perSecond(reading)} tokens/s in prefill`,
      writing && `${perSecond(writing)} tokens/s in decode`,
    ];
    byId("generation").append(`${model}: ${figures.filter(Boolean).join(", ")}. `);
  }
}
