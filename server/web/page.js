// Redraws the tables from status.json. What users wrote only ever becomes a text node.
'use strict';

const REFRESH_MILLISECONDS = 1000;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const text = (words) => element('span', {className: 'text'}, words);
const count = (number, noun) => `${number} ${noun}${number === 1 ? '' : 's'}`;
const date = (seconds) =>
    new Date(1000 * seconds).toLocaleString([], {dateStyle: 'medium', timeStyle: 'short'});

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function progress(job) {
  if (job.state === 'waiting') return `for job ${job.awaited.join(', ')}`;
  if (job.state === 'needs_files') return `supply them with: thaw watch ${job.id}`;
  const stage = job.stages.findLast((stage) => stage.tasks_running > 0) ??
      job.stages.find((stage) => stage.tasks_left > 0);
  if (!stage) return '';
  const share = stage.total > 0 ? Math.min(stage.done / stage.total, 1) : 0;
  const amount = stage.unit ? `${Math.floor(stage.done)} of ${Math.round(stage.total)} ${stage.unit}`
                            : `${Math.floor(100 * share)}%`;
  const note = job.lacks_worker ? ', no worker is connected' : '';
  return element('span', {}, element('progress', {value: share}), `${stage.name}: ${amount}${note}`);
}

function jobCells(job) {
  const queued = job.state === 'running' && !job.stages.some((stage) => stage.tasks_running > 0);
  const state = queued ? 'queued' : job.state;
  return [job.id, job.owner, job.command, text(job.label),
          element('span', {className: state}, state.replace('_', ' '))];
}

function outcome(job) {
  if (job.error) return text(job.error.message);
  return element('a', {href: `${location.origin}/jobs/${job.id}/report.html`}, 'Report');
}

function workerCells(worker) {
  const work = worker.job ? `job ${worker.job}: ${worker.stage}` : worker.busy ? 'busy' : 'idle';
  const notes = [work, worker.drained && 'drained', worker.intake_only && 'checks inputs only'];
  return [worker.name, worker.device, worker.threads, notes.filter(Boolean).join(', '),
          worker.tasks_done, date(worker.joined)];
}

// Rows that have not changed stay, so that a click or a selection is not lost.
function fill(id, rows) {
  const body = document.getElementById(id);
  const fresh = rows.map((cells) => element('tr', {}, ...cells.map((cell) => element('td', {}, cell))));
  if (!fresh.length) fresh.push(element('tr', {}, element('td', {className: 'none', colSpan: 8}, 'None')));
  fresh.forEach((row, i) => {
    if (!body.rows[i]) body.append(row);
    else if (!body.rows[i].isEqualNode(row)) body.rows[i].replaceWith(row);
  });
  while (body.rows.length > fresh.length) body.deleteRow(-1);
}

async function refresh() {
  const summary = document.getElementById('summary');
  try {
    const response = await fetch(`${location.origin}/status.json`);
    if (!response.ok) throw new Error(await response.text());
    const status = await response.json();
    fill('queue', status.unfinished.jobs.map((job) => [...jobCells(job), progress(job), date(job.submitted)]));
    fill('workers', status.workers.workers.map(workerCells));
    fill('ended', status.recent.jobs.filter((job) => job.ended).map(
        (job) => [...jobCells(job), outcome(job), duration(job.ended - job.submitted), date(job.ended)]));
    summary.textContent = `Signed in as ${status.account}. The whole server has ` +
        `${count(status.jobs_unfinished, 'unfinished job')} and ${count(status.tasks_waiting, 'waiting task')}.`;
  } catch (error) {
    summary.textContent = `Not up to date: ${error.message}`;
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

refresh();
