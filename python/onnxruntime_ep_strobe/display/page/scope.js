// The runs that the page is about. Choosing some works out the steps' figures again, as the report
// did: within each workload, and then weighted by its runs.

const runs = data.traffic.runs.start.map((_, index) => ({
  index,
  ...Object.fromEntries(Object.entries(data.traffic.runs).map(([key, all]) => [key, all[index]])),
}));
const scope = { runs: runs.filter((run) => run.is_timed), label: null, id: null };

// Of values in ascending order.
function quantile(values, fraction) {
  const place = (values.length - 1) * fraction,
    below = values[Math.floor(place)];
  return below + (values[Math.ceil(place)] - below) * (place % 1);
}

const packedSamples = await unpack(data.samples.columns);

function weighSteps() {
  const cells = data.samples.cells,
    samples = (packedSamples.byteLength - 20 * cells) / 8;
  const [stepOf, count, shapeOf] = [0, 1, 2].map(
    (n) => new Int32Array(packedSamples, 4 * n * cells, cells),
  );
  const [flops, bytes] = [3, 4].map((n) => new Float32Array(packedSamples, 4 * n * cells, cells));
  const runOf = new Int32Array(packedSamples, 20 * cells, samples);
  const nanoseconds = new Float32Array(packedSamples, 20 * cells + 4 * samples, samples);
  const isChosen = new Uint8Array(runs.length),
    hasWork = new Uint8Array(runs.length);
  for (const run of scope.runs) isChosen[run.index] = 1;

  const KEYS = ["runs", "median_us", "p95_us", "flops", "bytes", "between", "middle", "commonest"];
  for (const step of steps) for (const key of KEYS) step[key] = 0;
  for (let cell = 0, first = 0; cell < cells; first += count[cell++]) {
    const us = [],
      step = steps[stepOf[cell]];
    for (let at = first; at < first + count[cell]; at++) {
      if (!isChosen[runOf[at]]) continue;
      us.push(nanoseconds[at] / 1000);
      hasWork[runOf[at]] = 1;
    }
    if (!us.length) continue;
    const [low, median, high, p95] = [0.25, 0.5, 0.75, 0.95].map((each) => quantile(us, each));
    const figures = [1, median, p95, flops[cell], bytes[cell], high - low, us.length > 1 && median];
    figures.forEach((figure, at) => (step[KEYS[at]] += us.length * figure));
    if (us.length < step.commonest) continue;
    [step.commonest, step.shape] = [us.length, data.samples.shapes[shapeOf[cell]]];
  }
  const whole = sum(steps, (step) => step.median_us) || 1,
    working = sum(hasWork, Number) || 1,
    roof = data.ceilings;
  for (const step of steps) {
    step.share = step.median_us / whole;
    step.per_run_us = step.median_us / working;
    step.spread = step.between / (step.middle || 1);
    for (const key of KEYS.slice(1, 5)) step[key] /= step.runs || 1;
    if (!step.bound || !step.median_us) continue;
    const computing = step.flops / (roof.gflops_by_type[step.type] ?? roof.gflops),
      moving = step.bytes / roof.gbytes_per_s;
    step.roofline_share = Math.max(computing, moving) / 1000 / step.median_us;
    step.bound = computing > moving ? "compute" : "memory";
  }
}

// `id` names what was chosen. Choosing that again, or no test at all, goes back to every run.
function filterRuns(test, label, id) {
  const isAll = !test || (id !== undefined && id === scope.id);
  const chosen = runs.filter((run) => isAll || test(run));
  scope.runs = chosen.filter((run) => run.is_timed);
  Object.assign(scope, isAll ? { label: null, id: null } : { label, id });
  byId("scope").hidden = isAll;
  const isWarmUp = !scope.runs.length && chosen.some((run) => run.is_warmup);
  const count = isWarmUp
    ? "only warm-up, which has no figures"
    : plural(scope.runs.length, "timed run");
  byId("scope").firstChild.textContent = `${label}: ${count}`;
  weighSteps();
  redraw();
}
byId("scope").lastChild.onclick = () => filterRuns(null);

// The latencies of the chosen runs, and their parts, in nanoseconds.
function scopeFigures() {
  const byWorkload = new Map();
  for (const run of scope.runs.toSorted((a, b) => a.length - b.length)) {
    if (!byWorkload.has(run.workload)) byWorkload.set(run.workload, []);
    byWorkload.get(run.workload).push(run);
  }
  const groups = [...byWorkload.values()];
  const typical = (value, at = 0.5, of = groups) =>
    sum(of, (group) => group.length * quantile(group.map(value), at)) / scope.runs.length;
  const length = (run) => run.length,
    repeated = groups.filter((group) => group.length > 1);
  const lengths = scope.runs.map(length).sort((a, b) => a - b);
  const parts = Object.fromEntries(
    ["device", "copies", "waiting"].map((part) => [part, typical((run) => run[part])]),
  );
  parts.host = Math.max(0, typical(length) - sum(Object.values(parts), Number));
  for (const part in parts) parts[part] *= quantile(lengths, 0.5) / typical(length);
  const items = sum(scope.runs, (run) => data.traffic.workloads[run.workload][2]);
  return {
    percentiles: [0.5, 0.95, 0.99].map((fraction) => quantile(lengths, fraction)),
    spread:
      (typical(length, 0.75, repeated) - typical(length, 0.25, repeated)) /
      (typical(length, 0.5, repeated) || 1),
    itemsPerSecond: (1e9 * items) / scope.runs.length / (typical(length) || Infinity),
    parts,
  };
}
