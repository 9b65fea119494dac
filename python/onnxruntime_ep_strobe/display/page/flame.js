// The flame graph: modules inside modules, as wide as their time, with steps as the leaves.
{
  const ROW = 32,
    NARROWEST = 0.002;
  const module = (name, parent) => ({ name, parent, members: [], children: new Map() });
  const root = module("all steps", null);
  for (const step of steps) {
    let node = root;
    const path = [root];
    for (const part of [
      ...(hasModels ? [modelOf(step)] : []),
      ...step.module.split("/").slice(1),
    ]) {
      if (!node.children.has(part)) node.children.set(part, module(part, node));
      path.push((node = node.children.get(part)));
    }
    const leaf = { ...module(step.chief.split("/").pop() || step.op_name, node), step };
    node.children.set(step.index, leaf);
    for (const each of [...path, leaf]) each.members.push(step.index);
  }
  const pathOf = (node) => (node.parent ? `${pathOf(node.parent)}/${node.name}` : "");
  let opened = root;

  function box(node, depth, left, width) {
    const element = make("div", {}, width > 0.025 ? node.name : "");
    Object.assign(element.style, {
      top: `${depth * ROW}px`,
      left: `${100 * left}%`,
      width: `${100 * width}%`,
    });
    if (node.step) painted(element, node.step.family).classList.add("step");
    element.classList.toggle("faded", node.members.every(isFaded));
    element.onclick = (event) => {
      showTip(event, null);
      if (node.step) return selectStep(node.step, "flame");
      opened = node;
      select(node.parent && node.members, pathOf(node), "flame");
    };
    const figures = `${duration(node.us)} a run, ${percent(node.us / (root.us || 1))}`;
    return withTip(element, () =>
      node.step
        ? describeStep(node.step)
        : [pathOf(node) || node.name, `${figures}, ${plural(node.members.length, "step")}`],
    );
  }

  function draw() {
    if (!selection.steps) opened = root;
    (function weigh(node) {
      return (node.us = node.step?.per_run_us ?? sum([...node.children.values()], weigh));
    })(root);
    const boxes = [],
      above = [];
    let deepest = 0;
    for (let node = opened.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node, depth) => boxes.push(box(node, depth, 0, 1)));
    (function place(node, depth, left) {
      boxes.push(box(node, depth, left, node.us / opened.us || 0));
      deepest = Math.max(deepest, depth);
      const byName = (a, b) =>
        !!a.step - !!b.step || (a.step ? 0 : a.name.localeCompare(b.name, "en", { numeric: true }));
      for (const child of [...node.children.values()].sort(byName)) {
        if (child.us > NARROWEST * opened.us) place(child, depth + 1, left);
        left += child.us / opened.us;
      }
    })(opened, above.length, 0);
    byId("flame").replaceChildren(...boxes);
    byId("flame").style.height = `${(deepest + 1) * ROW}px`;
  }
  addView(draw);
}
