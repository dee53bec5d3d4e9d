/** What the audit log has as the author of a change that a user made on their account page. */
export const BY_THE_USER = 'The user';

const ADMINISTRATOR = ' (tenant administrator)';

/** What the audit log has as the author of a change by a tenant's own administrator. */
export function byAdministrator(name: string): string {
  return name + ADMINISTRATOR;
}

export function isByAdministrator({ by }: { readonly by?: string | undefined }): boolean {
  return by?.endsWith(ADMINISTRATOR) === true;
}

/** The name that `byAdministrator` was given. */
export function administratorName(by: string): string {
  return by.slice(0, -ADMINISTRATOR.length);
}
