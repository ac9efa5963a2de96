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
  const link = document.createElement("a");
  link.textContent = "Save as SVG";
  link.download = `${holder.dataset.name}.svg`;
  link.href = URL.createObjectURL(new Blob([await view.toSVG()], {type: "image/svg+xml"}));
  holder.nextElementSibling.append(link);
}

for (const holder of document.querySelectorAll("[data-spec]")) {
  draw(holder).catch((error) => {
    holder.className = "warning";
    holder.textContent = `This figure cannot be drawn: ${error.message}`;
  });
}
