/** @import { ApiError } from "../lib/api.js" */
import { html } from "../lib/html.js";
import { adoptToken } from "../lib/token.js";
import { Button, Prose } from "../parts/basics.js";
import { Empty } from "../parts/states.js";

/** @param {{error: ApiError, hasToken: boolean}} props */
export function Locked({ error, hasToken }) {
  if (error.kind === "origin") {
    return html`
      <${Empty} icon="lock" title="The console does not answer under this address" isWholePage>
        <p><${Prose} text=${error.message} /></p>
        <p>Open the link that <code>hermes-guard console</code> printed.</p>
      <//>
    `;
  }
  const title = hasToken ? "This token is not the console's" : "The console needs its token";
  return html`
    <${Empty} icon="lock" title=${title} isWholePage>
      <p>
        Each time that <code>hermes-guard console</code> starts, it prints a link with a new token. Open that
        link, or paste it here.
      </p>
      <form class="unlock" onSubmit=${unlock}>
        <input name="token" type="password" aria-label="Link or token" placeholder="Link or token"
          autocomplete="off" required />
        <${Button} type="submit" kind="primary">Unlock<//>
      </form>
    <//>
  `;
}

/** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
function unlock(event) {
  event.preventDefault();
  adoptToken(String(new FormData(event.currentTarget).get("token")));
  event.currentTarget.reset();
}
