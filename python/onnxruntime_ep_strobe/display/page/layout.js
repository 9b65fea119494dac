// Places boxes in layers from the top, after Sugiyama. Edges are pairs of indices, and point from a
// lower one to a higher. The long edges of one box share a trunk.
function layOut(count, edges, { width, height, gap }) {
  const layerOf = Array(count).fill(0),
    targets = Array.from({ length: count }, () => []);
  for (const [from, to] of edges) targets[from].push(to);
  targets.forEach((ends, from) =>
    ends.forEach((to) => (layerOf[to] = Math.max(layerOf[to], layerOf[from] + 1))),
  );
  // A box that nothing feeds waits until just before its first use.
  const isFed = new Set(edges.map(([, to]) => to));
  targets.forEach((ends, from) => {
    if (!isFed.has(from) && ends.length)
      layerOf[from] = Math.min(...ends.map((to) => layerOf[to])) - 1;
  });

  const layers = [];
  function add(layer, size) {
    const spot = { layer, size, above: [], below: [], x: 0, y: layer * (height + gap) };
    (layers[layer] ??= []).push(spot);
    return spot;
  }
  const boxes = layerOf.map((layer) => add(layer, width)),
    links = [];
  function link(upper, lower, isArrow) {
    upper.below.push(lower);
    lower.above.push(upper);
    links.push({ upper, lower, isArrow });
  }
  targets.forEach((ends, from) => {
    let trunk = boxes[from];
    for (const to of ends.toSorted((a, b) => layerOf[a] - layerOf[b])) {
      while (trunk.layer + 1 < layerOf[to]) link(trunk, (trunk = add(trunk.layer + 1, 0)), false);
      link(trunk, boxes[to], true);
    }
  });

  // Each spot goes towards the mean of its neighbours, and a layer is then spread out around that.
  const SPACE = 14;
  function settle(layer, side) {
    for (const spot of layer) {
      const near = spot[side].filter((each) => each.size || !spot.size);
      const pulling = near.length ? near : spot[side];
      spot.wish = pulling.length ? sum(pulling, (each) => each.x) / pulling.length : spot.x;
    }
    layer.sort((a, b) => a.wish - b.wish || b.size - a.size);
    layer.forEach((spot, at) => {
      const before = layer[at - 1];
      spot.x = before
        ? Math.max(spot.wish, before.x + (before.size + spot.size) / 2 + SPACE)
        : spot.wish;
    });
    const weight = (spot) => spot.size + 1;
    const pushed = sum(layer, (spot) => weight(spot) * (spot.x - spot.wish)) / sum(layer, weight);
    for (const spot of layer) spot.x -= pushed;
  }
  const filled = layers.filter(Boolean);
  for (let sweep = 0; sweep < 4; sweep++) {
    filled.toReversed().forEach((layer) => settle(layer, "below"));
    filled.forEach((layer) => settle(layer, "above"));
  }

  const spots = filled.flat();
  const left = spots.reduce((least, spot) => Math.min(least, spot.x - spot.size / 2), Infinity) - 2;
  for (const spot of spots) spot.x -= left;
  const paths = links.map(({ upper, lower, isArrow }) => {
    const top = upper.y + height,
      bend = top + gap / 2;
    const end = isArrow ? "m-3,-5l3,5l3,-5" : `v${height}`;
    return `M${upper.x},${top}C${upper.x},${bend} ${lower.x},${bend} ${lower.x},${lower.y}${end}`;
  });
  return {
    boxes,
    paths,
    width: most(spots, (spot) => spot.x + spot.size / 2) + 2,
    height: Math.max(0, layers.length * (height + gap) - gap),
  };
}
