// The conformance driver: it reads a call from each line of input, and writes a line to answer each.

using System.Globalization;
using System.Text;
using System.Text.Json.Nodes;
using Tenure;
using Tenure.Conformance;

TenureClient client;
try
{
    client = new(new() { Timeout = TimeSpan.FromMilliseconds(double.Parse(args[0], CultureInfo.InvariantCulture)) });
}
catch (TenureException error)
{
    Console.Error.WriteLine(error.Message);
    return 1;
}

var driver = new Driver(client);
using var input = new StreamReader(Console.OpenStandardInput(), Encoding.UTF8, false, 1 << 16);
using var output = Console.OpenStandardOutput();
while (input.ReadLine() is { } line)
{
    _ = AnswerAsync(JsonNode.Parse(line)!);
}
await client.DisposeAsync();
return 0;

async Task AnswerAsync(JsonNode call)
{
    var answer = Encoding.UTF8.GetBytes((await driver.AnswerAsync(call)).ToJsonString() + "\n");
    lock (output)
    {
        output.Write(answer);
    }
}
