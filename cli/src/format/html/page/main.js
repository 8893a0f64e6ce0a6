// Starts the views, and keeps them in the chosen theme.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  Object.assign(byId("theme"), { textContent: dark ? "Light" : "Dark", onclick: () => setTheme(!dark) });
  readPalette();
  viewport.redraw();
}

prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
showVerdict();
showFindings();
showProcesses();
showTimeline();
showMemory();
showTable();
showInspector();
