// A platform on Cloudflare's engine with dynwf's routes for tenants and runs, so that one client drives both.

import { createDynamicWorkflowEntrypoint, wrapWorkflowBinding } from "./dynamic-workflows.mjs";

export { DynamicWorkflowBinding } from "./dynamic-workflows.mjs";
export * from "./deployed.mjs";

const ENDINGS = { workflow_completed: "complete", workflow_errored: "errored", workflow_terminated: "terminated" };

const sources = new Map();

export const Dispatcher = createDynamicWorkflowEntrypoint(({ env, metadata: { tenant } }) =>
  env.LOADER.get(tenant, () => ({
    compatibilityDate: env.COMPATIBILITY_DATE,
    mainModule: "tenant.mjs",
    modules: { "tenant.mjs": { js: sources.get(tenant) } },
    globalOutbound: null,
  })).getEntrypoint("TenantWorkflow"),
);

async function upload(env, tenant, request) {
  sources.set(tenant, (await request.json()).source);
  return Response.json({ id: tenant });
}

async function create(env, tenant, request) {
  const workflows = env.DYNAMIC ? wrapWorkflowBinding({ tenant }) : env.WORKFLOWS;
  const instance = await workflows.create(await request.json());
  return Response.json({ id: await instance.id }, { status: 201 });
}

async function ending(instance) {
  using events = await instance.subscribe({ filter: Object.keys(ENDINGS) });
  return (await events.next()).value;
}

async function stream(env, run) {
  const { type } = await ending(await env.WORKFLOWS.get(run));
  return new Response(`event: run\ndata: ${JSON.stringify({ status: ENDINGS[type] })}\n\n`);
}

async function show(env, run) {
  const instance = await env.WORKFLOWS.get(run);
  const { status, output, error = null, __LOCAL_DEV_STEP_OUTPUTS: steps } = await instance.status();
  const finished = status === "complete" ? new Date((await ending(instance)).timestamp) : null;
  return Response.json({ status, output, error, steps, finished_at: finished });
}

const ROUTES = [
  [/^GET \/healthz$/, () => new Response()],
  [/^PUT \/api\/v1\/tenants\/([^/]+)$/, upload],
  [/^POST \/api\/v1\/tenants\/([^/]+)\/runs$/, create],
  [/^GET \/api\/v1\/runs\/([^/]+)\/stream$/, stream],
  [/^GET \/api\/v1\/runs\/([^/]+)$/, show],
];

export default {
  fetch(request, env) {
    const line = `${request.method} ${new URL(request.url).pathname}`;
    for (const [pattern, handler] of ROUTES) {
      const match = pattern.exec(line);
      if (match) return handler(env, match[1], request);
    }
    return new Response(`No route for ${line}`, { status: 404 });
  },
};
