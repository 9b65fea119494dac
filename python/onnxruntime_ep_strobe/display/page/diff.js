// What changed from one trace to another.
{
  const MAX_ROWS = 500;
  const COLOURS = { slower: "fallback", faster: "convolution", "within noise": "other" };
  const verdict = (row) => [dot(COLOURS[row.verdict]), row.verdict];
  const hasModels = data.sessions.length > 1;
  const model = hasModels ? [["Model", (row) => row.model, true]] : [];
  const times = ["a", "b"].map(
    (side) => `${side.toUpperCase()}: ${data[side].trace} on ${data[side].device}`,
  );
  byId("subtitle").textContent = times.join("  ·  ");
  showTiles([
    ["Verdict", data.verdict],
    [data.per_item ? "Change for each item" : "Change", signed(data.change_percent)],
    ["Noise", percent(data.noise_percent / 100)],
    ...["a", "b"].flatMap((side) => [
      [`${side.toUpperCase()}: median`, duration(data[side].latency_ms.median * 1000)],
      [`${side.toUpperCase()}: p99`, duration(data[side].latency_ms.p99 * 1000)],
    ]),
  ]);
  byId("tiles")
    .querySelector("dd")
    .classList.toggle("alert", data.verdict === "slower");

  const text = (heading, key) => [heading, (row) => row[key], true];
  fillTable(
    byId("settings"),
    [...model, text("Setting", "name"), text("A", "a"), text("B", "b")],
    data.settings,
  );
  const notes = data.warnings.filter((note) => !note.startsWith("the settings differ"));
  byId("notes").append(...notes.map((note) => make("li", {}, note)));
  byId("caveats").hidden = !data.warnings.length;

  const parts = data.sessions.flatMap((session) => {
    const own = data.workloads.filter((each) => each.model === session.model);
    return own.length > 1 ? [{ ...session, isWhole: true }, ...own] : [session];
  });
  const named = (row) => (row.name || "all runs") + (row.per_item ? " (for each item)" : "");
  fillTable(
    byId("parts"),
    [
      ["Runs", (row) => `${row.runs_a}, ${row.runs_b}`],
      ["A", (row) => duration(row.a_ms * 1000)],
      ["B", (row) => duration(row.b_ms * 1000)],
      ["Change", (row) => signed(row.change_percent)],
      ["Verdict", verdict, true],
      ["Of", named, true],
    ],
    parts,
    (line, row) => line.classList.toggle("whole", Boolean(row.isWhole)),
  );

  const operators = ({ ops_a: a, ops_b: b }) =>
    `${a}` === `${b}` ? a.join(", ") : `${a.join(", ")} → ${b.join(", ")}`;
  const largest = most(data.changes, (row) => Math.abs(row.change_us)) || 1;
  function change(row) {
    const meter = painted(make("span", { className: "meter" }), COLOURS[row.verdict]);
    meter.style.width = `${2 + (58 * Math.abs(row.change_us)) / largest}px`;
    return [meter, (row.change_us < 0 ? "−" : "+") + duration(Math.abs(row.change_us))];
  }

  function draw() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const found = data.changes.filter((row) => {
      row.text ??= [...row.nodes, ...row.ops_a, ...row.ops_b, row.model].join("\n").toLowerCase();
      return words.every((word) => row.text.includes(word));
    });
    const shown = found.slice(0, MAX_ROWS);
    const moved = data.changes.filter((row) => row.verdict !== "within noise").length;
    byId("count").textContent =
      `${shown.length} of ${plural(data.changes.length, "group")}; ${moved} changed`;
    const columns = [
      ["Change", change],
      ["A", (row) => duration(row.a_us)],
      ["B", (row) => duration(row.b_us)],
      ["By", (row) => (row.a_us ? signed((100 * row.change_us) / row.a_us) : "")],
      ["Verdict", verdict, true],
      ["Operators", operators, true],
      ...model,
      ["Nodes", (row) => row.nodes.join(", "), true],
    ];
    fillTable(byId("changes"), columns, shown);

    const scale = {
      values: shown.flatMap((row) => [row.a_us, row.b_us]),
      isLog: true,
      format: roundDuration,
    };
    const pen = plot(
      byId("scatter"),
      { ...scale, label: "time in A" },
      { ...scale, label: "time in B" },
    );
    pen.line(
      [pen.columns[0], pen.columns.at(-1)].map((end) => [end, end]),
      "quiet",
      "dashed",
    );
    for (const row of shown.toReversed()) {
      pen.point(row.a_us, row.b_us, {
        colour: COLOURS[row.verdict],
        tip: () => [row.nodes[0], `${duration(row.a_us)} to ${duration(row.b_us)}: ${row.verdict}`],
      });
    }
  }
  byId("search").oninput = draw;
  addView(draw);

  const alone = ["a", "b"].flatMap((side) =>
    data[`only_in_${side}`].map((row) => ({ ...row, side: side.toUpperCase() })),
  );
  byId("alone").hidden = !alone.length;
  fillTable(
    byId("unmatched"),
    [
      ["Time", (row) => duration(row.per_run_us)],
      text("Side", "side"),
      text("Operators", "op_name"),
      text("Model", "model"),
      text("Step", "name"),
    ],
    alone.sort((a, b) => b.per_run_us - a.per_run_us).slice(0, MAX_ROWS),
  );
}
