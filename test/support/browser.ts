import axe from 'axe-core';
import { type Browser, chromium, type Page } from 'playwright-core';
import { findProgram, installHint } from './programs.ts';

export const hasChromium = findProgram('chromium') !== undefined;

/** Starts headless Chromium with an empty profile. It makes no requests of its own. */
export function launchBrowser(): Promise<Browser> {
  const executablePath = findProgram('chromium');
  if (!executablePath) throw new Error(`chromium is missing. Install it with: ${installHint('chromium')}`);
  const quiet = ['--disable-background-networking', '--disable-component-update', '--disable-sync', '--no-first-run'];
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', ...quiet] });
}

/** What axe finds wrong with a page that has JavaScript on, as one line for each element. */
export async function accessibilityFaults(page: Page): Promise<string[]> {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate<axe.AxeResults>('axe.run()');
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}: ${node.failureSummary}`));
}
