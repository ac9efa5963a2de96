// Follows `packages`, which maps the name of each Vega package to a function that defines it.
// Debian ships the packages but not the bundle, so they are put together here.
const loaded = {};
function load(name) {
  if (!(name in loaded)) packages[name]((loaded[name] = {}), {}, load);
  return loaded[name];
}

Object.assign(load("vega-dataflow").transforms,
              ...["vega-transforms", "vega-view-transforms", "vega-encode"].map(load));

// A figure may neither fetch data nor link anywhere.
const refuse = () => Promise.reject(new Error("a figure may not refer to an address"));
const offline = {load: refuse, sanitize: refuse};

// The frame that holds the chart and all of its text, which may be wider in this browser's fonts.
function frameOf(svg) {
  const {width, height} = svg.viewBox.baseVal;
  const toChart = svg.getScreenCTM().inverse();
  let [left, top, right, bottom] = [0, 0, width, height];
  for (const text of svg.querySelectorAll("text:not([opacity='0'])")) {
    const box = text.getBoundingClientRect();
    if (box.width === 0) continue;
    const from = new DOMPoint(box.left, box.top).matrixTransform(toChart);
    const to = new DOMPoint(box.right, box.bottom).matrixTransform(toChart);
    [left, top] = [Math.min(left, Math.floor(from.x)), Math.min(top, Math.floor(from.y))];
    [right, bottom] = [Math.max(right, Math.ceil(to.x)), Math.max(bottom, Math.ceil(to.y))];
  }
  const size = {width: right - left, height: bottom - top};
  return {...size, viewBox: `${left} ${top} ${size.width} ${size.height}`};
}

async function draw(holder) {
  // Expressions are interpreted, as the page's policy forbids compiling them.
  const plan = load("vega-parser").parse(JSON.parse(holder.dataset.spec), null, {ast: true});
  const view = new (load("vega-view").View)(plan, {
    container: holder,
    renderer: "svg",
    loader: offline,
    expr: load("vega-interpreter").expressionInterpreter,
  });
  await view.runAsync();
  const shown = holder.querySelector("svg");
  const saved = new DOMParser().parseFromString(await view.toSVG(), "image/svg+xml");
  for (const [name, value] of Object.entries(frameOf(shown))) {
    for (const svg of [shown, saved.documentElement]) svg.setAttribute(name, value);
  }
  const text = new XMLSerializer().serializeToString(saved);
  const link = document.createElement("a");
  link.textContent = "Save as SVG";
  link.download = `${holder.dataset.name}.svg`;
  link.href = URL.createObjectURL(new Blob([text], {type: "image/svg+xml"}));
  holder.nextElementSibling.append(link);
}

for (const holder of document.querySelectorAll("[data-spec]")) {
  draw(holder).catch((error) => {
    holder.className = "warning";
    holder.textContent = `This figure cannot be drawn: ${error.message}`;
  });
}
