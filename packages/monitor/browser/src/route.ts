/** The view is in the URL's fragment, so that it works under any path and can be linked to. */

import { useEffect, useState } from 'preact/hooks';
import type { Owner } from '../../src/dashboard/callers.js';

export type Pages = { readonly budgets: number; readonly rates: number };

export interface Route {
  /** Without one, the view is the overview. */
  readonly owner: Owner | undefined;
  readonly pages: Pages;
}

function routeOf(fragment: string): Route {
  const fields = new URLSearchParams(fragment.slice(1));
  const field = fields.has('key') ? 'key' : fields.get('label');
  return {
    owner: field ? { field, value: fields.get('key') ?? fields.get('value') ?? '' } : undefined,
    pages: { budgets: Number(fields.get('budgets')) || 1, rates: Number(fields.get('rates')) || 1 },
  };
}

export function useRoute(): Route {
  const [fragment, setFragment] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setFragment(location.hash);
    addEventListener('hashchange', follow);
    return () => removeEventListener('hashchange', follow);
  }, []);
  return routeOf(fragment);
}

export function callerUrl({ field, value }: Owner): string {
  return `#${new URLSearchParams(field === 'key' ? { key: value } : { label: field, value })}`;
}

export function showPage(list: keyof Pages, number: number): void {
  const pages: Pages = { ...routeOf(location.hash).pages, [list]: number };
  location.replace(`#budgets=${pages.budgets}&rates=${pages.rates}`);
}
