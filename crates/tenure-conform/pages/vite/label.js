document.getElementById("label")?.replaceChildren("LABEL");
// @ts-expect-error: Vite adds `hot`, and looks for these very words.
import.meta.hot.accept();
