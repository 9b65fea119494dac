// The user's graph, one module at a time. Only what is in the open module is laid out, and a long
// one is folded into stretches, so a frame costs the same however large the model is.

// For each session, its nodes by name and in order. Those that cost nothing are passed over.
const graphs = data.graphs.map(({ nodes: listed, has_edges }, session) => {
  const MAX_SOURCES = 16;
  const nodes = listed.map(([name, op, module]) => ({
    name,
    op,
    module,
    own: [],
    parts: [],
    users: [],
  }));
  const named = new Map(nodes.map((node) => [node.name, node]));
  for (const step of steps.filter((each) => each.session === session)) {
    named.get(step.chief).own.push(step);
    for (const name of new Set([step.chief, ...step.nodes])) named.get(name)?.parts.push(step);
  }
  for (const each of data.declined.filter((row) => row.session === session)) {
    if (named.has(each.node)) named.get(each.node).reason = each.reason;
  }
  const isShown = (node) => node.parts.length > 0 || node.reason;
  nodes.forEach((node, at) => {
    const through = (each) => (isShown(each) ? [each] : each.op === "Shape" ? [] : each.sources);
    node.sources = [...new Set(listed[at][3].flatMap((from) => through(nodes[from])))];
    if (!isShown(node)) node.sources.splice(MAX_SOURCES);
    else for (const source of node.sources) source.users.push(node);
  });
  const shown = nodes.filter(isShown);
  return { named, nodes: shown, free: nodes.length - shown.length, has_edges };
});

{
  const MAX_BOXES = 36,
    BOX = { width: 232, height: 44, gap: 22 };
  const bytesOf = (tensors) => sum(tensors, (tensor) => tensor.bytes);
  const HEATS = {
    time: [(step) => step.per_run_us, duration],
    activations: [(step) => bytesOf(step.writes) + step.workspace_bytes, volume],
    weights: [(step) => bytesOf(step.reads.filter((tensor) => tensor.kind === "weight")), volume],
  };
  const lastPart = (name) => name.split("/").findLast(Boolean) ?? name;

  // A folder has `children`. A leaf has the nodes of one module that one step has fused.
  function fold(graph, name) {
    const folder = (title, parent) => ({
      title,
      parent,
      nodes: [],
      children: [],
      named: new Map(),
    });
    const root = folder(name, null);
    for (const node of graph.nodes) {
      let home = root;
      root.nodes.push(node);
      for (const part of node.module.split("/").slice(1)) {
        if (!home.named.has(part)) {
          home.named.set(part, folder(part, home));
          home.children.push(home.named.get(part));
        }
        (home = home.named.get(part)).nodes.push(node);
      }
      const key = node.reason ? node : (node.own[0] ?? node.parts[0]);
      if (!home.named.has(key)) {
        home.named.set(key, { parent: home, nodes: [] });
        home.children.push(home.named.get(key));
      }
      (node.leaf = home.named.get(key)).nodes.push(node);
    }
    (function tidy(item) {
      // A module with one thing in it is not worth opening.
      while (item.children.length === 1 && item.children[0].children) {
        item.title = item.parent ? `${item.title}/${item.children[0].title}` : item.title;
        item.children = item.children[0].children;
      }
      while (item.children.length > MAX_BOXES) {
        const all = item.children,
          each = Math.min(MAX_BOXES, Math.ceil(all.length / 12));
        item.children = Array.from({ length: Math.ceil(all.length / each) }, (_, at) => {
          const children = all.slice(at * each, (at + 1) * each);
          if (children.length === 1) return children[0];
          const ends = [
            children[0].first ?? titleOf(children[0]),
            children.at(-1).last ?? titleOf(children.at(-1)),
          ];
          const nodes = children.flatMap((child) => child.nodes);
          return { title: ends.join(" … "), first: ends[0], last: ends[1], children, nodes };
        });
      }
      item.children = item.children.map((child) => {
        if (child.children) tidy(child);
        const kept = child.children?.length === 1 ? child.children[0] : child;
        // "query" says more than "MatMul", but "conv.3" less than the node's own name.
        if (kept !== child && kept.nodes[0].name.includes("/")) kept.title = child.title;
        return Object.assign(kept, { parent: item });
      });
    })(root);
    return root;
  }
  const chiefOf = (leaf) => leaf.nodes.find((node) => node.own.length) ?? leaf.nodes[0];
  const titleOf = (item) => item.title ?? lastPart(chiefOf(item).name);
  const ownSteps = (item) => (item.steps ??= item.nodes.flatMap((node) => node.own));

  const roots = [];
  const rootOf = (session) =>
    (roots[session] ??= fold(graphs[session], data.sessions[session].model || "model"));
  let opened, followed, drawn;

  function arrange(folder) {
    const boxOf = new Map(
      folder.children.flatMap((child, at) => child.nodes.map((node) => [node, at])),
    );
    const pairs = new Set();
    for (const [node, to] of boxOf) {
      for (const from of node.sources.map((source) => boxOf.get(source))) {
        if (from !== undefined && from !== to) pairs.add(from * MAX_BOXES + to);
      }
    }
    // Modules may feed each other. Next is the first that waits for no other, or else the first.
    let edges = [...pairs].map((pair) => [Math.floor(pair / MAX_BOXES), pair % MAX_BOXES]);
    const left = new Set(folder.children.keys()),
      order = [];
    while (left.size) {
      const waits = (box) => edges.some(([from, to]) => to === box && left.has(from));
      order.push([...left].find((box) => !waits(box)) ?? [...left][0]);
      left.delete(order.at(-1));
    }
    edges = edges
      .map((edge) => edge.map((box) => order.indexOf(box)))
      .filter(([from, to]) => from < to);
    return { items: order.map((box) => folder.children[box]), ...layOut(order.length, edges, BOX) };
  }

  function describe(item) {
    const declined = item.nodes.filter((node) => node.reason);
    if (item.children) {
      const fallen = declined.length ? `, ${declined.length} declined` : "";
      return `${plural(item.nodes.length, "node")}${fallen}`;
    }
    if (declined.length) return `declined: ${declined[0].reason}`;
    const operators = [...new Set(item.nodes.map((node) => node.op))].join(" + ");
    if (!ownSteps(item).length) return `${operators}, fused into ${item.nodes[0].parts[0].chief}`;
    return item.nodes.length > 1 ? `${item.nodes.length} fused: ${operators}` : operators;
  }

  function box(item, spot, amount, hottest, format) {
    const figure = make("span", {}, amount ? format(amount) : "");
    const heading = make("p", {}, make("span", {}, titleOf(item)), figure);
    const element = make(
      "div",
      { className: item.children ? "folder" : "leaf" },
      heading,
      make("p", { className: "quiet" }, describe(item)),
    );
    Object.assign(element.style, {
      left: `${spot.x - BOX.width / 2}px`,
      top: `${spot.y}px`,
      width: `${BOX.width}px`,
      height: `${BOX.height}px`,
      background: `color-mix(in srgb, var(--heat) ${(75 * amount) / (hottest || 1)}%, var(--card))`,
    });
    const members = item.children
      ? ownSteps(item)
      : [...new Set(item.nodes.flatMap((node) => node.parts))];
    const indices = members.map((step) => step.index);
    element.classList.toggle(
      "declined",
      item.nodes.some((node) => node.reason),
    );
    element.classList.toggle(
      "picked",
      !item.children && !!selection.steps && !indices.every(isFaded),
    );
    withTip(element, () =>
      item.children || !members.length
        ? [titleOf(item), describe(item)]
        : [...describeStep(members[0]), describe(item)],
    );
    return onChoose(element, (event) => {
      showTip(event, null);
      if (item.children) return open(item);
      const longest = (ownSteps(item).length ? ownSteps(item) : members).toSorted(
        (a, b) => b.per_run_us - a.per_run_us,
      );
      if (longest.length) selectStep(longest[0], "graph");
    });
  }

  function open(folder) {
    opened = folder;
    draw();
  }

  // A step that is chosen in another view is brought into this one, and so is a filter's model.
  function follow() {
    const only =
      selection.steps?.size === 1 && selection.source !== "graph"
        ? steps[[...selection.steps][0]]
        : null;
    const isNew = only && only !== followed;
    followed = only;
    const active = steps.filter((step) => step.runs);
    let session = Number(byId("graph-session").value);
    if (isNew) session = only.session;
    else if (scope.label && active.length && !active.some((step) => step.session === session))
      session = active[0].session;
    if (!opened || session !== Number(byId("graph-session").value)) opened = rootOf(session);
    byId("graph-session").value = session;
    if (isNew) opened = graphs[session].named.get(only.chief).leaf.parent;
    return isNew;
  }

  function draw() {
    const hasMoved = follow(),
      graph = graphs[byId("graph-session").value];
    const { items, boxes, paths, width, height } = (opened.layout ??= arrange(opened));
    const [value, format] = HEATS[byId("heat").value];
    const amounts = items.map((item) =>
      sum(ownSteps(item), (step) => (step.runs ? value(step) : 0)),
    );
    const hottest = most(amounts, Number);
    const svg = document.createElementNS(byId("roofline").namespaceURI, "svg");
    shape(svg, "path", { d: paths.join("") });
    Object.assign(byId("graph").style, { width: `${width}px`, height: `${height}px` });
    byId("graph").replaceChildren(
      svg,
      ...items.map((item, at) => box(item, boxes[at], amounts[at], hottest, format)),
    );

    const trail = [];
    for (let folder = opened; folder; folder = folder.parent) trail.unshift(folder);
    byId("crumbs").replaceChildren(
      ...trail.map((folder) =>
        make(
          "button",
          { type: "button", onclick: () => open(folder), disabled: folder === opened },
          folder.title,
        ),
      ),
    );
    const hidden = graph.free ? `${plural(graph.free, "node")} that cost nothing left out` : "";
    byId("graph-note").textContent = graph.has_edges
      ? hidden
      : "in running order; --model gives the edges";
    const scroller = byId("graph-scroller"),
      picked = hasMoved && byId("graph").querySelector(".picked");
    if (picked) scroller.scrollTo(picked.offsetLeft - 100, picked.offsetTop - 100);
    else if (drawn !== opened) scroller.scrollTo((boxes[0]?.x ?? 0) - scroller.clientWidth / 2, 0);
    drawn = opened;
  }

  byId("graph-session").append(
    ...data.sessions.map((each, index) => make("option", { value: index }, each.model)),
  );
  byId("graph-session").value = steps[0]?.session ?? 0;
  byId("graph-session").hidden = !hasModels;
  byId("graph-session").onchange = () => {
    opened = rootOf(Number(byId("graph-session").value));
    scope.label ? filterRuns(null) : draw();
  };
  byId("heat").onchange = draw;
  byId("heat").hidden = !data.memory;
  addView(draw);
}
