// "Choose what CLIO may do": all that the user has granted, and a way to take each back.

import { api, appFeed } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { button, confirmed } from "../lib/widgets.js";
import { certificateDetails } from "../panel/page.js";
import { commandView } from "./command_view.js";
import { block, pageFrame, sessionPath } from "./frame.js";

function grantRow(site, reach, remove, more) {
  return h(
    ".entry",
    {},
    h(
      ".spread",
      {},
      h(".stack.tight", {}, h("strong", {}, site), h("small", {}, reach)),
      button("Remove", remove, ".small", { "aria-label": `Remove ${site}` }),
    ),
    more,
  );
}

export async function permissionsPage(_, signal) {
  const sites = h(".stack", { "data-when-empty": "None. CLIO asks before it first uses a site." });
  const certificates = h(".stack", {
    "data-when-empty":
      "None. An untrusted certificate stops CLIO until you trust it in the side panel.",
  });

  async function removeHost(host, hosts) {
    if (
      !(await confirmed(
        `Remove ${host}?`,
        "This changes the browser settings, which closes the pages that are open.",
        "Remove",
      ))
    )
      return;
    await api("PATCH", "/browser", {
      values: { granted_hosts: hosts.filter((one) => one !== host) },
    });
    refresh();
  }

  const refresh = appFeed.whenStale(
    "permits",
    async () => {
      const [permits, { settings }, sessions] = await Promise.all(
        ["/permits", "/browser", "/sessions"].map((path) => api("GET", path)),
      );
      function permitRow({ id, site, scope, holder, given_at, certificate }) {
        const title = sessions.find((session) => session.id === holder)?.title;
        const reach = `For the ${scope} ${title ? `“${title}”` : holder} · ${ago(given_at)}`;
        return grantRow(
          site,
          reach,
          () => api("DELETE", `/permits/${id}`).then(refresh),
          certificate && certificateDetails(certificate),
        );
      }
      const hosts = settings.granted_hosts;
      refill(
        sites,
        permits.filter((permit) => !permit.certificate).map(permitRow),
        hosts.map((host) =>
          grantRow(host, "Everywhere, by the browser settings", () => removeHost(host, hosts)),
        ),
      );
      refill(certificates, permits.filter((permit) => permit.certificate).map(permitRow));
    },
    signal,
  );

  const path = await sessionPath();
  return pageFrame(
    "Choose what CLIO may do",
    null,
    block(
      "Commands and folders",
      "What you allowed for this project or the open conversation.",
      commandView(path, "/grants"),
    ),
    block("Sites", "CLIO may read and act on these without asking again.", sites),
    block("Certificates", "Each is trusted for its own site alone.", certificates),
    block(
      "Project configuration",
      "A project's own settings, hooks and extensions take effect once you trust them.",
      commandView(path, "/trust"),
    ),
  );
}
