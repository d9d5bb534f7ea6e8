// Starts the page. A report holds its data, and the dashboard asks its run.
import { render } from "preact";
import { App } from "#app";
import { html } from "#html";
import { liveSource } from "#live";
import { storedSource } from "#stored";

const data = document.querySelector("#data");
const source = data ? storedSource(JSON.parse(data.textContent)) : liveSource;
render(html`<${App} source=${source} />`, document.querySelector("#app"));
