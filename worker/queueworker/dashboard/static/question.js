// Asks before a form is sent. The question is part of the page, so that it can ignore the second click of a double click.
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export const isAsking = () => document.querySelector("dialog[open]") !== null;

export function ask(form) {
  const button = form.querySelector("button");
  const dialog = element("dialog", { className: "card dialog", ariaLabel: form.dataset.ask, onclose: () => dialog.remove() });
  const no = element("button", { textContent: "Go back", onclick: () => dialog.close() });
  const yes = element("button", { textContent: `Yes, ${button.textContent.toLowerCase()}`, className: button.className });
  yes.addEventListener("click", () => {
    form.requestSubmit();
    dialog.close();
  });
  const toolbar = element("div", { className: "toolbar" });
  toolbar.append(no, yes);
  dialog.append(element("p", { textContent: form.dataset.ask }), toolbar);
  document.body.append(dialog);
  dialog.showModal();
}
