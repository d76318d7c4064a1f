import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { clientFor } from "../api/client";
import { signIn, signOutReason } from "../api/session";
import { Brand } from "../shell";
import { Checkbox, Field } from "../ui/fields";
import { sentence } from "../ui/format";
import { Values } from "../ui/values";

export function SignIn(): VNode {
  const reason = signOutReason();
  const [problem, setProblem] = useState(reason && `You were signed out: ${reason}`);

  async function submit(values: Values): Promise<void> {
    const key = values.text("key");
    if (!/^[!-~]+$/.test(key)) {
      setProblem("A key has no spaces, and only ASCII characters. Paste it again");
      return;
    }
    try {
      await clientFor(key).getIdentity();
      signIn(key, values.checked("remember"));
    } catch (error) {
      setProblem((error as Error).message);
    }
  }

  return (
    <main class="signin">
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          void submit(new Values(event.currentTarget));
        }}
      >
        <Brand />
        <h1>Sign in</h1>
        {problem && (
          <p class="banner bad" role="alert">
            {sentence(problem)}
          </p>
        )}
        <Field label="API key" name="key" type="password" required />
        <Checkbox label="Keep the key after the console is closed" name="remember" />
        <button type="submit" class="primary">
          Sign in
        </button>
        <p class="muted">
          Ask an admin for a key, or run <code>hearth console</code> where the CLI is logged in.
        </p>
      </form>
    </main>
  );
}
