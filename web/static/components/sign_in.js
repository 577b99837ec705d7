// Signing in with a token, and signing out.

import { effect, signal } from "@preact/signals";
import { access, isSignedOut, signIn, signOut } from "../state/session.js";
import { Card } from "./cards.js";
import { Dialog } from "./dialog.js";
import { Field, Form, useFields } from "./forms.js";
import { html } from "./html.js";

const isDialogOpen = signal(false);
effect(() => {
  isDialogOpen.value = isSignedOut.value;
});

export function openSignInDialog() {
  isDialogOpen.value = true;
}

function closeSignInDialog() {
  isDialogOpen.value = false;
}

function TokenForm() {
  const { values, bindField } = useFields({ token: "" });
  const submitToken = () => signIn(values.token.trim()).then(closeSignInDialog);
  return html`
    <${Form} action=${submitToken} submitLabel="Sign in" onCancel=${closeSignInDialog} isMutation=${false}>
      <p class="muted">
        Enter a token of this server, such as FEWFIX_TOKEN. It is stored until you sign out or close this tab.
      </p>
      <${Field} label="Token" type="password" required ...${bindField("token")} />
    <//>
  `;
}

export const SignInDialog = () =>
  isDialogOpen.value &&
  html`
    <${Dialog} title="Sign in" onClose=${closeSignInDialog}><${TokenForm} /><//>
  `;

export const SignOutButton = () =>
  access.value?.tokens &&
  !isSignedOut.value &&
  html`
    <button type="button" class="ghost" onClick=${signOut}>Sign out</button>
  `;

export const SignedOutScreen = () => html`
  <div class="column">
    <${Card} title="Signed out">
      <p class="muted">This server requires a token.</p>
      <button type="button" class="primary" onClick=${openSignInDialog}>Sign in</button>
    <//>
  </div>
`;
