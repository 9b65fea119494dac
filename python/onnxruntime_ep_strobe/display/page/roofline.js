// The roofline: each step's rate against its FLOPs for each byte, both on logarithmic axes.
{
  const MAX_POINTS = 1500;
  const svg = byId("roofline"),
    roof = data.ceilings;
  const isPlaced = (step) =>
    step.flops && step.bytes && step.median_us && step.family !== "fallback";

  function draw() {
    const points = steps.filter((step) => isPlaced(step) && step.bound).slice(0, MAX_POINTS);
    const roofs = new Map([["", roof.gflops]]);
    for (const { type } of points) {
      if (Object.hasOwn(roof.gflops_by_type, type)) roofs.set(type, roof.gflops_by_type[type]);
    }
    const ridge = (gflops) => gflops / roof.gbytes_per_s,
      intensity = (step) => step.flops / step.bytes;
    const intensities = [...[...roofs.values()].map(ridge), ...points.map(intensity)];
    const leftmost = axis({ values: intensities, isLog: true }, 0, 1)[1][0];
    const lowest = leftmost * roof.gbytes_per_s;
    const rates = points.map((step) => rate(step.flops, step.median_us));
    const pen = plot(
      svg,
      { values: intensities, isLog: true, label: "FLOPs for each byte" },
      { values: [...roofs.values(), lowest, ...rates], isLog: true, label: "GFLOP/s" },
    );
    for (const [type, gflops] of roofs) {
      pen.line([
        [leftmost, lowest],
        [ridge(gflops), gflops],
        [pen.columns.at(-1), gflops],
      ]);
      if (roofs.size > 1) pen.label(ridge(gflops), gflops, type || "f32");
    }
    points.forEach((step, at) =>
      pen.point(intensity(step), rates[at], {
        radius: 3 + 20 * Math.sqrt(step.share),
        colour: step.family,
        isFaded: isFaded(step.index),
        tip: () => describeStep(step),
        onclick: () => selectStep(step, "roofline"),
      }),
    );
  }

  if (roof && steps.some(isPlaced)) {
    byId("ceilings").textContent =
      `${threeDigits(roof.gflops)} GFLOP/s and ${threeDigits(roof.gbytes_per_s)} GB/s`;
    byId("ceilings-how").textContent = `Ceilings are ${roof.source}: ${roof.how}.`;
    addView(draw);
  } else {
    svg.style.display = "none";
    byId("ceilings-how").textContent = steps.some(isPlaced)
      ? "No ceilings are known. Give them with --ceilings."
      : "No step has known FLOPs and bytes. Give the model with --model.";
  }
}
