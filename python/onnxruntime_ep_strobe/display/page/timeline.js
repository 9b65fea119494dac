// The timeline and the strip of runs above it. A frame costs a search for each pixel of each lane,
// however many events there are. Times are nanoseconds.
{
  const LANE = 22,
    AXIS = 22,
    GUTTER = 130,
    STRIP = 38,
    SHORTEST_VIEW = 100;
  const ROLE_COLOURS = { copy: "copies", wait: "waiting", plan: "fallback", span: "picked" };
  const { lanes, kinds } = data.timeline;
  const inOrder = runs.toSorted((a, b) => a.start - b.start);
  const canvas = byId("timeline"),
    strip = byId("runs");

  const buffer = await unpack(data.timeline.events);
  const count = buffer.byteLength / 16;
  const start = new Float64Array(buffer, 0, count);
  const length = new Float32Array(buffer, 8 * count, count);
  const kind = new Int32Array(buffer, 12 * count, count);
  let earliest = Infinity,
    latest = -Infinity;
  for (let at = 0; at < count; at++) {
    if (at) start[at] += start[at - 1];
    earliest = Math.min(earliest, start[at]);
    latest = Math.max(latest, start[at] + length[at]);
  }
  let height = AXIS,
    taken = 0;
  lanes.forEach((lane, at) => {
    lane.opensTrack = lane.track !== lanes[at - 1]?.track;
    lane.top = height + (lane.opensTrack ? 6 : 0);
    [lane.first, lane.end] = [taken, (taken += lane.count)];
    height = lane.top + LANE;
  });

  const view = { from: 0, span: 1 };
  const plotWidth = () => Math.max(1, canvas.clientWidth - GUTTER);
  const timeAt = (x) => view.from + ((x - GUTTER) / plotWidth()) * view.span;

  // The lane's last event that starts no later than `time`, or else its first.
  function lastBy(lane, time) {
    let low = lane.first,
      high = lane.end;
    while (high - low > 1) {
      const middle = (low + high) >>> 1;
      if (start[middle] <= time) low = middle;
      else high = middle;
    }
    return low;
  }

  function prepare(target, cssHeight) {
    target.style.height = `${cssHeight}px`;
    const scale = Math.min(devicePixelRatio, 2);
    [target.width, target.height] = [target.clientWidth * scale, cssHeight * scale];
    const pen = target.getContext("2d"),
      style = getComputedStyle(target),
      colours = {};
    pen.scale(scale, scale);
    pen.font = `11.5px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    const use = (name) => (pen.fillStyle = colours[name] ??= style.getPropertyValue(`--${name}`));
    return [pen, use];
  }

  // The end of a path says the most, so its start goes first.
  function fitted(pen, text, room) {
    const width = pen.measureText(text).width;
    if (width <= room) return text;
    const slash = text.indexOf("/", 1);
    if (slash > 0 && slash < text.length - 1) return fitted(pen, text.slice(slash + 1), room);
    const kept = Math.floor((text.length * room) / width) - 2;
    return kept > 2 ? `${text.slice(0, kept)}…` : "";
  }

  function drawAxis(pen, use) {
    const rough = (view.span * 110) / plotWidth(),
      power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    // Ticks count from the run in view, so that they stay short when zoomed in.
    const middle = view.from + view.span / 2;
    const inView = inOrder.findLast((run) => run.start <= middle && view.span < 3 * run.length);
    const zero = inView?.start ?? 0;
    const [scale, unit] = tick >= 1e8 ? [1e9, "s"] : tick >= 1e5 ? [1e6, "ms"] : [1e3, "µs"];
    const first = Math.ceil((view.from - zero) / tick);
    for (let n = first; n <= first + view.span / tick; n++) {
      const x = GUTTER + ((zero + n * tick - view.from) / view.span) * plotWidth();
      use("line");
      pen.fillRect(x, 4, 1, height);
      use("quiet");
      pen.fillText(`${+((n * tick) / scale).toFixed(3)} ${unit}`, x + 4, 11);
    }
    use("quiet");
    pen.fillText(inView ? `run ${inOrder.indexOf(inView) + 1}` : "since the start", 0, 11);
  }

  function drawLane(pen, use, lane) {
    const pixels = plotWidth(),
      perPixel = view.span / pixels,
      until = view.from + view.span;
    for (let at = lastBy(lane, view.from); at < lane.end && start[at] < until; ) {
      const left = Math.max(0, (start[at] - view.from) / perPixel);
      const right = Math.min(pixels, (start[at] + length[at] - view.from) / perPixel);
      if (right >= 0) {
        const [name, role, index] = kinds[kind[at]],
          width = right - left;
        const colour = steps[index]?.family ?? ROLE_COLOURS[role] ?? "frame";
        const isFrame = colour === "frame" || role === "span";
        pen.globalAlpha = !isFrame && isFaded(index) ? 0.2 : 1;
        use(colour);
        pen.fillRect(GUTTER + left, lane.top, Math.max(1, width > 3 ? width - 1 : width), LANE - 2);
        if (width > 36) {
          if (isFrame) use("ink");
          else pen.fillStyle = "#11151d";
          const text = fitted(pen, (steps[index]?.chief ?? name).slice(0, 400), width - 8);
          pen.fillText(text, GUTTER + left + 4, lane.top + LANE / 2 - 1);
        }
      }
      // Of the events that start within one pixel, only the last can reach beyond it.
      at = Math.max(at + 1, lastBy(lane, view.from + (Math.floor(left) + 1) * perPixel));
    }
    pen.globalAlpha = 1;
  }

  const runsPerBar = () => Math.ceil(runs.length / (plotWidth() / 2));
  const barWidth = () => Math.min(24, plotWidth() / Math.ceil(runs.length / runsPerBar()));
  const runsAt = (bar, each = runsPerBar()) => inOrder.slice(bar * each, (bar + 1) * each);
  const slowest = (members) => members.reduce((a, b) => (b.length > a.length ? b : a), members[0]);
  const barUnder = (event) => Math.floor((event.offsetX - GUTTER) / barWidth());
  const runUnder = (event) => (barUnder(event) >= 0 ? slowest(runsAt(barUnder(event))) : null);
  let brush = null;

  function drawStrip() {
    const [pen, use] = prepare(strip, STRIP),
      width = barWidth(),
      each = runsPerBar();
    const tallest =
      1.2 *
        quantile(
          timed.map((run) => run.length),
          0.99,
        ) || 1;
    const chosen = new Set(scope.runs);
    use("quiet");
    pen.fillText(plural(runs.length, "run"), 0, STRIP / 2);
    if (brush) {
      use("picked");
      pen.fillRect(
        GUTTER + Math.min(...brush) * width,
        0,
        (Math.abs(brush[1] - brush[0]) + 1) * width,
        STRIP,
      );
    }
    for (let bar = 0; bar * each < runs.length; bar++) {
      const members = runsAt(bar, each),
        run = slowest(members),
        last = members.at(-1);
      const middle = view.from + view.span / 2;
      const isShown = members[0].start <= middle && middle <= last.start + last.length;
      const size = Math.max(1, Math.min(1, run.length / tallest) * STRIP);
      const colour = hasModels ? colourOf(data.workloads[run.shown].session) : "other";
      use(isShown ? "accent" : members.some((member) => chosen.has(member)) ? colour : "line");
      pen.fillRect(GUTTER + bar * width, STRIP - size, width > 4 ? width - 2 : width, size);
    }
  }

  function draw() {
    const [pen, use] = prepare(canvas, height + 4);
    drawAxis(pen, use);
    for (const lane of lanes) {
      use("quiet");
      if (lane.opensTrack)
        pen.fillText(fitted(pen, lane.track, GUTTER - 8), 0, lane.top + LANE / 2);
      drawLane(pen, use, lane);
    }
    drawStrip();
    canvas.dataset.span = view.span;
  }

  function show(from, span) {
    view.span = Math.max(SHORTEST_VIEW, Math.min(span, 1.1 * (latest - earliest)));
    view.from = Math.max(earliest - view.span / 2, Math.min(from, latest - view.span / 2));
    draw();
  }
  const fit = (from, span) => show(from - 0.01 * span, 1.02 * span);
  function zoom(factor, around = view.from + view.span / 2) {
    const span = Math.max(SHORTEST_VIEW, Math.min(view.span * factor, 1.1 * (latest - earliest)));
    show(around - ((around - view.from) * span) / view.span, span);
  }

  function eventUnder({ offsetX, offsetY }) {
    const lane = lanes.find((each) => each.top <= offsetY && offsetY < each.top + LANE);
    if (!lane || offsetX < GUTTER) return -1;
    const at = lastBy(lane, timeAt(offsetX + 1));
    return start[at] <= timeAt(offsetX + 1) && start[at] + length[at] >= timeAt(offsetX - 1)
      ? at
      : -1;
  }

  let drag = null;
  withTip(canvas, (event) => {
    const at = drag?.moved ? -1 : eventUnder(event);
    if (at < 0) return null;
    const [name, , index, note] = kinds[kind[at]];
    const more = index >= 0 ? describeStep(steps[index]) : [];
    return [
      `${duration(length[at] / 1000)}  ${name}`,
      note,
      ...more.slice(name.endsWith(more[0]) ? 1 : 0),
    ];
  });
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, from: view.from, moved: false };
  };
  canvas.onpointermove = (event) => {
    if (!drag || !(drag.moved ||= Math.abs(event.clientX - drag.x) > 3)) return;
    show(drag.from - ((event.clientX - drag.x) / plotWidth()) * view.span, view.span);
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerup = (event) => {
    const step = steps[kinds[kind[eventUnder(event)]]?.[2]];
    if (drag && !drag.moved) step ? selectStep(step, "timeline") : select(null);
    drag = null;
  };
  canvas.ondblclick = (event) => {
    const at = eventUnder(event);
    if (at >= 0) fit(start[at], length[at]);
  };
  canvas.addEventListener(
    "wheel",
    (event) => {
      const pans = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      // A plain wheel scrolls the page, until the timeline has been clicked.
      if (!pans && !event.ctrlKey && !event.metaKey && document.activeElement !== canvas) return;
      event.preventDefault();
      if (pans) show(view.from + (event.deltaX / plotWidth()) * view.span, view.span);
      else zoom(Math.exp(event.deltaY / 400), timeAt(event.offsetX));
    },
    { passive: false },
  );
  canvas.onkeydown = ({ key }) => {
    const factor = { "+": 0.5, "=": 0.5, w: 0.5, "-": 2, s: 2 }[key];
    const side = { ArrowLeft: -1, a: -1, ArrowRight: 1, d: 1 }[key];
    if (factor) zoom(factor);
    if (side) show(view.from + (side * view.span) / 5, view.span);
  };
  const numberOf = (run) => inOrder.indexOf(run) + 1;
  withTip(strip, (event) => {
    const run = runUnder(event),
      workload = data.workloads[run?.shown];
    const what = run && [hasModels && modelOf(workload), workload.name].filter(Boolean).join(", ");
    return (
      run && [
        `Run ${numberOf(run)}${run.is_warmup ? " (warm-up)" : ""}`,
        what,
        duration(run.length / 1000),
      ]
    );
  });
  strip.onpointerdown = (event) => {
    if (!runUnder(event)) return;
    strip.setPointerCapture(event.pointerId);
    brush = [barUnder(event), barUnder(event)];
  };
  strip.onpointermove = (event) => {
    if (!brush) return;
    brush[1] = Math.max(0, barUnder(event));
    drawStrip();
  };
  strip.onpointercancel = () => (brush = null);
  strip.onpointerup = () => {
    if (!brush) return;
    const [low, high] = brush.sort((a, b) => a - b);
    const members =
      low === high
        ? [slowest(runsAt(low))]
        : inOrder.slice(low * runsPerBar(), (high + 1) * runsPerBar());
    const [first, last, chosen] = [members[0], members.at(-1), new Set(members)];
    brush = null;
    const label =
      first === last ? `Run ${numberOf(first)}` : `Runs ${numberOf(first)} to ${numberOf(last)}`;
    filterRuns((run) => chosen.has(run), label, label);
    fit(first.start, last.start + last.length - first.start);
  };
  byId("filter-view").onclick = () => {
    const [from, to] = [view.from, view.from + view.span];
    const isInView = (run) =>
      from <= run.start + run.length / 2 && run.start + run.length / 2 <= to;
    filterRuns(
      isInView,
      `${duration(view.span / 1000)} from ${duration(Math.max(from, 0) / 1000)}`,
    );
  };

  const byLength = (chosen) => chosen.toSorted((a, b) => a.length - b.length);
  const timed = byLength(scope.runs);
  function showMedianRun() {
    const run = byLength(scope.runs)[(scope.runs.length - 1) >> 1];
    if (run) fit(run.start, run.length);
  }
  const showAll = () => fit(earliest, latest - earliest);
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-run").onclick = showMedianRun;
  byId("zoom-all").onclick = showAll;
  views.push(draw);
  hasModels ? showAll() : showMedianRun();
}
