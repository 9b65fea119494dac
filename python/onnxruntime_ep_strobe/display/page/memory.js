// The memory along the largest of the chosen runs, and who holds it at the peak.
{
  const MAX_HOLDERS = 100,
    MAX_STAIRS = 400;
  const tensorText = (tensor) =>
    tensor.type ? `${tensor.type} ${tensor.shape.join("×")}` : tensor.kind;

  function draw() {
    const shown = new Set(scope.runs.map((run) => run.shown));
    const memory = data.traffic.memories
      .filter((each, index) => each && shown.has(index))
      .reduce((a, b) => (a?.peak_bytes >= b.peak_bytes ? a : b), null);
    for (const section of document.querySelectorAll(".memory")) section.hidden = !memory;
    if (!memory) return;
    const { curve } = memory,
      workload = data.workloads[memory.workload];
    const largest = workload.range ? "the largest of " : "";
    byId("memory-note").textContent =
      `${hasModels ? `${modelOf(workload)}, ` : ""}${largest}${workload.name}`;
    byId("memory-legend").replaceChildren(
      make("span", {}, dot("product"), "activations"),
      make("span", {}, dot("movement"), "workspace"),
      make(
        "span",
        {},
        `beside ${volume(memory.weights_bytes)} of weights and ${volume(memory.inputs_bytes)} of inputs`,
      ),
    );

    const svg = byId("memory"),
      total = (point) => point.activation_bytes + point.workspace_bytes;
    const pen = plot(
      svg,
      { values: [curve.length], label: "steps in the order in which they run" },
      { values: [memory.peak_bytes], label: "held", format: roundVolume },
    );
    // A stair of several steps is as high as the highest.
    const each = Math.ceil(curve.length / MAX_STAIRS);
    function stairs(height) {
      const corners = [[0, 0]];
      for (let at = 0; at < curve.length; at += each) {
        const top = most(curve.slice(at, at + each), height);
        corners.push([at, top], [Math.min(at + each, curve.length), top]);
      }
      return [...corners, [curve.length, 0]];
    }
    pen.area(stairs(total), "movement");
    pen.area(
      stairs((point) => point.activation_bytes),
      "product",
    );
    if (selection.steps) {
      pen.area(
        stairs((point) => (selection.steps.has(point.step) ? total(point) : 0)),
        "accent",
      );
    }
    const under = (event) => {
      const x = event.clientX - svg.getBoundingClientRect().left;
      return curve[Math.floor((x - pen.x(0)) / (pen.x(1) - pen.x(0)))];
    };
    svg.onpointermove = (event) => {
      const point = under(event);
      const held =
        point &&
        `${volume(point.activation_bytes)} of activations, ${volume(point.workspace_bytes)} of workspace`;
      showTip(event, point && [steps[point.step]?.chief ?? "a step", held]);
    };
    svg.onpointerleave = (event) => showTip(event, null);
    svg.onclick = (event) =>
      steps[under(event)?.step] && selectStep(steps[under(event).step], "memory");

    const during = steps[memory.step] ? `, during ${steps[memory.step].chief}` : "";
    byId("peak-note").textContent = volume(memory.peak_bytes) + during;
    const columns = [
      ["Size", (holder) => volume(holder.bytes)],
      ["What", tensorText, true],
      ["Made by", (holder) => holder.nodes.toReversed().join(", ") || holder.name, true],
    ];
    fillTable(byId("holders"), columns, memory.at_peak.slice(0, MAX_HOLDERS), (line, holder) => {
      const isMaker = (step) =>
        step.session === workload.session && `${step.nodes}` === `${holder.nodes}`;
      onChoose(line, () => steps.some(isMaker) && selectStep(steps.find(isMaker), "memory"));
    });
  }
  addView(draw);
}
