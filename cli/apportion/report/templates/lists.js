// A list of hundreds shows its first few, with a box to search it and a button for the rest.
for (const list of document.querySelectorAll(".list")) {
  const items = Array.from(list.querySelectorAll("[data-name]"));
  const search = Object.assign(document.createElement("input"), { type: "search", placeholder: "Find by name" });
  const more = document.createElement("button");
  const none = Object.assign(document.createElement("p"), { textContent: "Nothing has that name." });
  let whole = false;

  function update() {
    const words = search.value.trim().toLowerCase();
    const found = items.filter((item) => item.dataset.name.toLowerCase().includes(words));
    const shown = new Set(whole ? found : found.slice(0, list.dataset.shown));
    for (const item of items) item.hidden = !shown.has(item);
    more.textContent = whole ? "Show fewer" : `Show all ${found.length.toLocaleString("en")}`;
    more.hidden = found.length <= list.dataset.shown;
    none.hidden = found.length > 0;
  }

  search.ariaLabel = search.placeholder;
  search.oninput = update;
  more.onclick = () => {
    whole = !whole;
    update();
    if (!whole) list.scrollIntoView();
  };
  list.prepend(search);
  list.append(none, more);
  update();
}
