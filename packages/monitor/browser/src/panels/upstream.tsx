import type { JSX } from 'preact';
import type { TargetHealth, UpstreamView } from '../../../src/dashboard/upstream-health.js';
import { per, timeOfDay, unitName, whole } from '../format.js';
import { Causes } from '../parts/names.js';
import { Panel, type Source } from '../parts/panel.js';
import { Table } from '../parts/table.js';
import { Amounts } from './meters.js';

function State({ target: { restsUntil, models, attempts } }: { target: TargetHealth }): JSX.Element {
  if (restsUntil)
    return (
      <span class="bad">
        Resting until {timeOfDay(restsUntil)}
        <small>out of credit, or a bad key</small>
      </span>
    );
  const troubles = models.flatMap(({ model, restsUntil, pausedUntil }) => {
    const until = restsUntil ?? pausedUntil;
    return until ? `${model || '(no model)'} ${restsUntil ? 'resting' : 'paused'} until ${timeOfDay(until)}` : [];
  });
  if (troubles.length > 0)
    return (
      <span class="bad">
        {troubles.map((text) => (
          <div key={text}>{text}</div>
        ))}
      </span>
    );
  if (attempts.served > 0) return <>Answering</>;
  return attempts.refused > 0 ? <span class="bad">Failing</span> : <>Not tried lately</>;
}

function Quota({ target: { models, meters }, isRead }: { target: TargetHealth; isRead: boolean }): JSX.Element {
  const reports = models.flatMap(({ model, quota }) => quota.map((report) => ({ model, ...report })));
  return (
    <>
      {reports.map(({ model, unit, limit, remaining, perMs, at }) => (
        <div key={`${model} ${unit}`}>
          {whole(remaining)} of {whole(limit)} left
          <small>
            {unitName(unit)} {per(perMs)} for <bdi>{model}</bdi>, as it said at {timeOfDay(at)}
          </small>
        </div>
      ))}
      {reports.length === 0 && <div>Not reported</div>}
      {isRead ? (
        meters.map((meter) => (
          <div key={`${meter.limit.name} ${meter.scope} ${meter.unit}`}>
            <Amounts meter={meter} />
            <small>
              used of your limit {meter.limit.name} <bdi>{meter.scope}</bdi>
            </small>
          </div>
        ))
      ) : (
        <small class="bad">Your own limits on it are unknown.</small>
      )}
    </>
  );
}

export function UpstreamPanel({ upstream, source }: { upstream: UpstreamView; source: Source }): JSX.Element {
  const rows = upstream.targets.map((target) => {
    const { served, refused, causes } = target.attempts;
    return {
      id: target.name,
      cells: [
        target.name,
        <State target={target} />,
        <>
          <span class={refused > 0 ? 'bad' : undefined}>{whole(refused)}</span> of {whole(served + refused)}
          <Causes causes={causes} />
        </>,
        <Quota target={target} isRead={upstream.asOf !== undefined && !upstream.problem} />,
      ],
    };
  });
  return (
    <Panel title="Upstream" source={source}>
      <Table headings={['Target', 'State', 'Failed attempts', 'Quota']} rows={rows} empty="No targets." />
    </Panel>
  );
}
