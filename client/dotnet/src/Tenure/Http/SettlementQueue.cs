using System.Text.Json;

namespace Tenure.Http;

internal enum Verb { Complete, Retry, RetryAfter, Fail, Release, Extend }

internal readonly record struct Settlement(Message Message, Verb Verb, double Seconds = 0, string? Reason = null);

/// <summary>Settles the messages of all groups, on each shard in the order of the calls.</summary>
/// <remarks>Each shard has a lane of its own, so one without a leader holds up no other.</remarks>
internal sealed class SettlementQueue(Gateways gateways, Lifetime lifetime, TimeSpan timeout)
    : RequestQueue<Settlement>(gateways, lifetime, "settlements")
{
    /// <summary>The cluster keeps no more of a reason.</summary>
    private const int MaxReasonLength = 4096;

    private static readonly JsonEncodedText[] VerbNames = Array.ConvertAll(
        Enum.GetNames<Verb>(), name => JsonEncodedText.Encode(JsonNamingPolicy.SnakeCaseLower.ConvertName(name)));

    public async Task SettleAsync(Settlement settlement, CancellationToken cancellationToken)
    {
        if (await SettleOnShardAsync([settlement], Deadline.After(timeout), cancellationToken).ConfigureAwait(false)
            is [{ } error])
        {
            throw error.Copy();
        }
    }

    /// <returns>Each settlement's error, or null.</returns>
    public async Task<TenureException?[]> SettleManyAsync(
        Settlement[] settlements, Deadline deadline, CancellationToken cancellationToken)
    {
        var errors = new TenureException?[settlements.Length];
        var byShard = Enumerable.Range(0, settlements.Length).GroupBy(index => settlements[index].Message.Shard);
        await Task.WhenAll(byShard.Select(async indexes =>
        {
            Settlement[] part = [.. indexes.Select(index => settlements[index])];
            var partErrors = await SettleOnShardAsync(part, deadline, cancellationToken).ConfigureAwait(false);
            foreach (var (index, error) in indexes.Zip(partErrors))
            {
                errors[index] = error;
            }
        })).ConfigureAwait(false);
        return errors;
    }

    /// <summary>Settles on a best-effort basis. Where it fails, the lease lapses.</summary>
    public async Task HandBackAsync(Settlement[] settlements)
    {
        Task settling = SettleManyAsync(settlements, Deadline.After(Lifetime.TimeToClose), CancellationToken.None);
        await settling.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
    }

    protected override long SizeOf(Settlement settlement) => settlement.Reason?.Length ?? 0;

    protected override bool CanRepeat(Settlement settlement) => true;

    protected override void WriteFields(Utf8JsonWriter json, Settlement settlement)
    {
        json.WriteString("token"u8, settlement.Message.Token);
        json.WriteString("verb"u8, VerbNames[(int)settlement.Verb]);
        if (settlement.Verb is Verb.RetryAfter or Verb.Release)
        {
            json.WriteNumber("delay"u8, Math.Max(settlement.Seconds, 0));
        }
        else if (settlement.Verb is Verb.Extend)
        {
            json.WriteNumber("duration"u8, settlement.Seconds);
        }
        if (settlement.Reason is { } reason)
        {
            json.WriteString("reason"u8, reason.AsSpan(0, Math.Min(reason.Length, MaxReasonLength)));
        }
    }

    private async Task<TenureException?[]> SettleOnShardAsync(
        Settlement[] settlements, Deadline deadline, CancellationToken cancellationToken)
    {
        var lane = new Lane("v1/settlements", settlements[0].Message.Shard);
        var items = await SubmitAsync(lane, settlements, deadline, cancellationToken).ConfigureAwait(false);
        return Array.ConvertAll(items, ErrorOf);
    }

    private static TenureException? ErrorOf(Item<Settlement> item)
    {
        if (item.Reply is not { Status: "lease_lost", State: var name })
        {
            return item.Error;
        }
        RecordState? state = name is null ? null : Enum.TryParse(name, true, out RecordState known) ? known : default;
        var where = name is null ? "its group is gone" : $"the record is {name}";
        // A repeat also finds the lease gone if the first try succeeded. Only a final state shows that it did.
        return (IsRepeat: item.FirstSent is not null, item.Value.Verb, state) switch
        {
            (false, _, _) or (_, Verb.Extend, _) => new LeaseLostException($"the lease is lost, and {where}", state),
            (_, Verb.Complete, RecordState.Acked) or (_, Verb.Fail, RecordState.Dead) => null,
            _ => new OutcomeUnknownException($"the answer to the settlement was lost, and now {where}"),
        };
    }
}
