import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { clientFor } from "../api/client";
import { useData } from "../api/data";
import { answer, finishSignIn, hasProvider, leaveForProvider } from "../api/provider";
import { signIn, signOutReason } from "../api/session";
import { Brand } from "../shell";
import { Checkbox, Field } from "../ui/fields";
import { sentence } from "../ui/format";
import { Values } from "../ui/values";

export function SignIn(): VNode {
  const reason = signOutReason();
  const [problem, setProblem] = useState(reason && `You were signed out: ${reason}`);
  const [isFinishing, setFinishing] = useState(Boolean(answer));
  const offersProvider = useData(["provider"], hasProvider, 60_000).data;

  function fail(error: Error): void {
    setProblem(error.message);
    setFinishing(false);
  }

  useEffect(() => {
    if (answer) finishSignIn(answer).catch(fail);
  }, []);

  function leave(form: HTMLFormElement | null): void {
    leaveForProvider(form !== null && new Values(form).checked("remember")).catch(fail);
  }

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

  if (isFinishing) return <output class="state loading">Signing in…</output>;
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
        {offersProvider && (
          <>
            <button type="button" class="primary" onClick={(event) => leave(event.currentTarget.form)}>
              Continue with single sign-on
            </button>
            <p class="muted">Or use a key.</p>
          </>
        )}
        <Field label="API key" name="key" type="password" required />
        <Checkbox label="Stay signed in after the console is closed" name="remember" />
        <button type="submit" class={offersProvider ? undefined : "primary"}>
          Sign in
        </button>
        <p class="muted">
          Ask an admin for a key, or run <code>hearth console</code> where the CLI is logged in.
        </p>
      </form>
    </main>
  );
}
