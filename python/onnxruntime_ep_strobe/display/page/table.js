// The table of steps or of their groups. It shows the selection, unless that was made in it.
{
  const PAGE = 200;
  const optional = (format) => (value) => (value === null ? "" : format(value));
  const state = { sort: "Share", descending: true, rows: PAGE, within: null };
  const KEYS = {
    operator: (step) => step.op_name,
    shape: (step) => `${step.op_name} ${step.shape}`,
    module: (step) => step.module || "(no module)",
  };
  const nodesOf = (step) =>
    [...new Set([step.chief, ...step.nodes])].join(", ") + (step.guessed ? " (a guess)" : "");

  // A heading, a row's value, and how a figure is shown.
  const RATES = [
    ["GFLOP/s", (row) => rate(row.flops, row.median_us), optional(threeDigits)],
    ["GB/s", (row) => rate(row.bytes, row.median_us), optional(threeDigits)],
  ];
  const SHARE = ["Share", (row) => row.share, percent];
  const MODEL = hasModels ? [["Model", modelOf]] : [];
  const STEP_COLUMNS = [
    SHARE,
    ["Median", (row) => row.median_us, duration],
    ["p95", (row) => row.p95_us, duration],
    ["Spread", (row) => row.spread || null, optional(percent)],
    ...RATES,
    ["Of roof", (row) => row.roofline_share, optional((share) => `${(100 * share).toFixed(0)}%`)],
    ...(data.memory ? [["Writes", (row) => sum(row.writes, (each) => each.bytes), volume]] : []),
    ...MODEL,
    ["Operators", (row) => row.op_name],
    ["Shape", (row) => row.shape],
    ["Nodes", nodesOf],
  ];
  const GROUP_COLUMNS = [
    SHARE,
    ["Time", (row) => row.median_us, duration],
    ["Steps", (row) => row.members.length, String],
    ...RATES,
    ...MODEL,
    ["Group", (row) => row.name],
  ];

  function grouped(members, key) {
    const groups = new Map();
    for (const step of members) {
      const name = key(step),
        id = `${step.session} ${name}`;
      if (!groups.has(id)) {
        groups.set(id, {
          name,
          session: step.session,
          family: step.family,
          members: [],
          share: 0,
          median_us: 0,
          flops: 0,
          bytes: 0,
        });
      }
      const group = groups.get(id);
      group.members.push(step.index);
      group.median_us += step.per_run_us;
      group.share += step.share;
      // These count for the share of runs that the step is in, as its time does.
      const presence = step.per_run_us / step.median_us || 0;
      for (const amount of ["flops", "bytes"]) group[amount] += step[amount] * presence;
    }
    return [...groups.values()];
  }

  function heading([name, , format]) {
    const cell = make("th", { className: format ? "figure" : "" }, name);
    if (name === state.sort) cell.ariaSort = state.descending ? "descending" : "ascending";
    return onChoose(cell, () => {
      state.descending = name === state.sort ? !state.descending : Boolean(format);
      state.sort = name;
      draw();
    });
  }

  function line(row, columns, largest) {
    const cells = columns.map(([, value, format]) =>
      format
        ? make("td", { className: "figure" }, format(value(row)))
        : make("td", { title: value(row) }, value(row)),
    );
    const meter = painted(make("span", { className: "meter" }), row.family);
    meter.style.width = `${2 + (58 * row.share) / largest}px`;
    cells[0].prepend(meter);
    const members = row.members ?? [row.index];
    const element = make("tr", {}, ...cells);
    element.classList.toggle("picked", selection.source === "table" && !members.some(isFaded));
    element.onclick = () => select(members, row.chief ?? row.name, "table");
    return element;
  }

  function draw() {
    if (selection.source !== "table") state.within = selection.steps;
    const words = byId("search").value.toLowerCase().split(/\s+/),
      key = KEYS[byId("by").value];
    const found = steps.filter((step) => {
      step.text ??= [
        step.name,
        step.op_name,
        step.shape,
        step.provider,
        modelOf(step),
        ...step.nodes,
        ...step.kernels,
      ]
        .join("\n")
        .toLowerCase();
      const isWithin = step.runs && (state.within?.has(step.index) ?? true);
      return isWithin && words.every((word) => step.text.includes(word));
    });
    const columns = key ? GROUP_COLUMNS : STEP_COLUMNS,
      rows = key ? grouped(found, key) : found;
    const [, value, isFigure] = columns.find(([name]) => name === state.sort) ?? SHARE;
    const collator = new Intl.Collator("en", { numeric: true });
    const order = isFigure
      ? (a, b) => value(a) - value(b)
      : (a, b) => collator.compare(value(a), value(b));
    rows.sort((a, b) => (state.descending ? order(b, a) : order(a, b)));
    const largest = most(rows, (row) => row.share) || 1;
    byId("table").tHead.replaceChildren(make("tr", {}, ...columns.map(heading)));
    byId("table").tBodies[0].replaceChildren(
      ...rows.slice(0, state.rows).map((row) => line(row, columns, largest)),
    );
    byId("more").hidden = rows.length <= state.rows;
    const us = sum(found, (step) => step.per_run_us);
    byId("count").textContent = `${found.length} of ${steps.length}, ${duration(us)} a run`;
  }

  byId("search").oninput = byId("by").onchange = draw;
  byId("more").onclick = () => {
    state.rows += 5 * PAGE;
    draw();
  };
  addView(draw);
}
