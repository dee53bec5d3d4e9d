import { AsyncLocalStorage } from 'node:async_hooks';
import { QuotaError } from '../common/errors.ts';
import { type StatusReport, UNLIMITED_REPORT } from '../http/status-report.ts';
import type { SdkServer } from './sdk.ts';

interface ToolRegistry {
  registerTool(name: string, config: object, run: () => object): unknown;
}

const TOOL = {
  description:
    'Tells you how much of your quota on this server is left, when it resets, and whether you are paused. ' +
    'Calling it spends none.',
  annotations: { readOnlyHint: true, openWorldHint: false },
};

/** The status of the caller whose call of the tool is being handled. An unknown caller in shadow mode has none. */
export const callerStatus = new AsyncLocalStorage<StatusReport>();

export function addStatusTool(server: SdkServer, name: string): void {
  if (!('registerTool' in server)) {
    throw new QuotaError(
      'invalid-options',
      'options.statusTool: needs an McpServer, since a Server lists its own tools',
    );
  }
  (server as ToolRegistry).registerTool(name, TOOL, () => {
    const report = callerStatus.getStore() ?? UNLIMITED_REPORT;
    return { content: [{ type: 'text', text: JSON.stringify(report) }], structuredContent: report };
  });
}
