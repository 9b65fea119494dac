// One step: its nodes, tensors, neighbours and kernels. With none chosen, it is the longest.
{
  const MAX_ROWS = 40;

  function part(title, columns, rows, prepare) {
    if (!rows.length) return [];
    const table = make("table", { className: "plain bare" });
    fillTable(table, columns, rows.slice(0, MAX_ROWS), prepare);
    const more = rows.length > MAX_ROWS ? ` (the first ${MAX_ROWS} of ${rows.length})` : "";
    return [make("h3", {}, title + more), table];
  }

  function neighbours(step, nodes, side) {
    const found = nodes.flatMap((node) => node[side]).filter((node) => !node.parts.includes(step));
    return [...new Set(found.map((node) => node.own[0] ?? node.parts[0]).filter(Boolean))];
  }

  function draw() {
    const [step] = steps
      .filter((each) => each.runs && !isFaded(each.index))
      .sort((a, b) => b.per_run_us - a.per_run_us);
    if (!step) return byId("detail").replaceChildren();
    const graph = graphs[step.session];
    const nodes = [...new Set([step.chief, ...step.nodes])].map(
      (name) => graph.named.get(name) ?? { name, op: "", sources: [], users: [] },
    );
    const [name, ...facts] = describeStep(step).slice(0, 4).filter(Boolean);
    const isOneOfMany = data.workloads.filter((each) => each.session === step.session).length > 1;
    const where =
      isOneOfMany && step.reads.length ? `, at ${data.workloads[step.workload].name}` : "";
    const TENSOR = [
      ["Size", (tensor) => volume(tensor.bytes)],
      ["Type", (tensor) => `${tensor.type} ${tensor.shape.join("×")}`, true],
      [
        "Name",
        (tensor) =>
          tensor.kind === "temporary" ? `from ${tensor.name}` : `${tensor.kind} ${tensor.name}`,
        true,
      ],
    ];
    const STEP = [
      ["Time", (other) => duration(other.median_us)],
      ["Step", (other) => [dot(other.family), other.chief], true],
    ];
    const goTo = (line, other) => onChoose(line, () => selectStep(other, "detail"));
    const launches = step.launches.length
      ? step.launches
      : step.kernels.map((each) => ({ name: each }));
    const resources = (each) => {
      const occupancy =
        typeof each.occupancy === "number"
          ? `, ${(100 * each.occupancy).toFixed(0)}% occupancy`
          : "";
      return each.threads
        ? `${each.threads} threads, ${each.registers} registers, ${volume(each.shared_bytes)} shared${occupancy}`
        : "";
    };
    byId("detail").replaceChildren(
      make("h3", {}, dot(step.family), name),
      ...facts.map((fact) => make("p", { className: "quiet" }, fact)),
      ...(step.workspace_bytes
        ? [make("p", { className: "quiet" }, `${volume(step.workspace_bytes)} of workspace`)]
        : []),
      ...nodes
        .filter((node) => node.reason)
        .slice(0, MAX_ROWS)
        .map((node) =>
          make("p", { className: "alert" }, `${node.name} was declined: ${node.reason}`),
        ),
      ...part(
        nodes.length > 1 ? "Fused nodes" : "Node",
        [
          ["Operator", (node) => node.op, true],
          ["Name", (node) => node.name, true],
        ],
        nodes,
      ),
      ...part(`Reads${where}`, TENSOR, step.reads),
      ...part(`Writes${where}`, TENSOR, step.writes),
      ...part("Comes after", STEP, graph.has_edges ? neighbours(step, nodes, "sources") : [], goTo),
      ...part("Feeds", STEP, graph.has_edges ? neighbours(step, nodes, "users") : [], goTo),
      ...part(
        "Kernels",
        [
          [
            "Kernel",
            (each) => [each.name, make("p", { className: "quiet" }, resources(each))],
            true,
          ],
        ],
        launches,
      ),
    );
  }
  addView(draw);
}
