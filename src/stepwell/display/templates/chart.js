// Runs in a chart's sandboxed frame: unpacks the renderer, and draws the JSON in the frame's name.
(async () => {
  const target = document.getElementById("chart");
  const say = (text) => { document.getElementById("message").textContent = text; };
  const offline = "This chart needs a map, an image or data from an address, and charts may load nothing.";
  const page = document.documentElement;
  const tellHeight = () => parent.postMessage({ stepwellChartHeight: Math.ceil(page.getBoundingClientRect().height) }, "*");
  new ResizeObserver(tellHeight).observe(page);
  // A link in a label would take the frame, and the data in its address, elsewhere.
  for (const kind of ["click", "auxclick"]) {
    addEventListener(kind, (event) => event.target.closest("a:not([download])") && event.preventDefault(), true);
  }
  addEventListener("securitypolicyviolation", (event) => event.blockedURI.includes(":") && say(offline));
  try {
    const spec = JSON.parse(window.name);
    const packed = Uint8Array.from(atob(target.dataset.code), (char) => char.charCodeAt(0));
    const script = document.createElement("script");
    script.text = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
    document.head.append(script);
    if (target.dataset.renderer === "plotly") {
      const config = { responsive: true, displaylogo: false, modeBarButtonsToRemove: ["toImage", "sendChartToCloud"] };
      await Plotly.newPlot(target, { data: spec.data, layout: spec.layout, frames: spec.frames, config });
    } else {
      delete spec.usermeta; // It could replace the options below.
      const refuse = async () => {
        say(offline);
        throw new Error(offline);
      };
      const sanitize = async (href, { context }) => (context === "image" && href.startsWith("data:") ? { href } : refuse());
      const loader = { load: refuse, sanitize };
      await vegaEmbed(target, spec, { actions: false, ast: true, renderer: "svg", loader });
    }
  } catch (error) {
    if (!document.getElementById("message").textContent) say(`This chart cannot be drawn: ${error.message}`);
  }
  tellHeight(); // Observers rest while the frame is out of view, but it may still be printed.
})();
