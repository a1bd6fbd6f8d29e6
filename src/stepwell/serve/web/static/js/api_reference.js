// The routes of the HTTP API, read from the server's OpenAPI description.
import { get } from "./api.js";
import { topBar } from "./sidebar.js";
import { badge, el, loaded, whenLoaded, withCode } from "./ui.js";

function reference({ paths, components }) {
  const resolved = (schema) => {
    const inner = schema?.items ?? schema?.anyOf?.[0] ?? schema;
    return components.schemas[inner?.$ref?.split("/").at(-1)];
  };
  const fields = (content) => Object.entries(resolved(Object.values(content ?? {})[0]?.schema)?.properties ?? {});
  const list = (title, pairs) =>
    pairs.length > 0 && [
      el("h4", title),
      el(
        "dl",
        pairs.flatMap(([name, about]) => [
          el("dt", el("code", name)),
          el("dd.hint", withCode(about.description ?? about.type ?? about.schema?.type ?? "")),
        ]),
      ),
    ];
  const route = ({ path, method, description, parameters = [], requestBody, responses }) =>
    el(
      "details.route",
      el(
        "summary",
        badge(method.toUpperCase(), method === "get" ? "" : "accent"),
        el("code", path),
        el("span.hint", withCode(description.split("\n")[0])),
      ),
      el("p", withCode(description.split("\n").slice(1).join(" "))),
      list(
        "Parameters",
        parameters.map((parameter) => [parameter.name, parameter]),
      ),
      list("Body", fields(requestBody?.content)),
      list("Response", fields((responses[200] ?? responses[201])?.content)),
    );
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, about]) => ({ path, method, ...about })),
  );
  return [
    el(
      "p",
      "Send the server’s token with each request. ",
      el("a", { href: "/api/openapi.json" }, "openapi.json"),
      " has every schema, for a client generator.",
    ),
    el("pre.command", `curl -H "Authorization: Bearer $TOKEN" ${location.origin}/api/sessions`),
    [...Map.groupBy(routes, (each) => each.tags[0])].map(([tag, group]) =>
      el("section", el("h3", tag), group.map(route)),
    ),
  ];
}

export const ApiReference = {
  setup() {
    const found = loaded(
      () => null,
      () => get("/api/openapi.json"),
    );
    document.title = "HTTP API – stepwell";
    return () =>
      el(
        ".view",
        topBar(el("h1", el("span.title", "HTTP API"))),
        el("main.scroller", el(".document", whenLoaded(found, "Loading…", reference))),
      );
  },
};
