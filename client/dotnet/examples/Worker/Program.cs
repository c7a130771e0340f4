// A worker that sends emails until it gets SIGTERM or Ctrl-C. TENURE_URL names the gateways.

using System.Runtime.InteropServices;
using Tenure;

using var stopping = new CancellationTokenSource();
using var onTerminate = PosixSignalRegistration.Create(PosixSignal.SIGTERM, Stop);
using var onInterrupt = PosixSignalRegistration.Create(PosixSignal.SIGINT, Stop);

await using var client = new TenureClient(new() { OnOutage = error => Console.Error.WriteLine(error.Message) });
try
{
    await using var consumer = await client.ConsumeAsync("emails", "senders", cancellationToken: stopping.Token);
    await foreach (var message in consumer.WithCancellation(stopping.Token))
    {
        try
        {
            Send(message);
        }
        catch (TenureException error)
        {
            // The message is delivered again, unless it was settled after all.
            Console.Error.WriteLine(error.Message);
        }
    }
}
catch (OperationCanceledException)
{
    // Disposing of the consumer has handed back the messages that it held.
}

void Stop(PosixSignalContext signal)
{
    signal.Cancel = true;
    stopping.Cancel();
}

static void Send(Message message)
{
    var address = message.Text;
    if (!address.Contains('@'))
    {
        message.Fail("not an address");
    }
    else if (message.Attempts == 1 && address.EndsWith("@busy.example", StringComparison.Ordinal))
    {
        message.RetryAfter(TimeSpan.FromSeconds(1));
    }
    else if (message.Attempts == 1 && address.EndsWith("@flaky.example", StringComparison.Ordinal))
    {
        message.Retry();
    }
    else
    {
        Console.WriteLine($"sent to {address}");
        message.Complete();
    }
}
