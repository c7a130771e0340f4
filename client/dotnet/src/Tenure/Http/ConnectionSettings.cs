using System.Net.Http.Headers;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;

namespace Tenure.Http;

/// <summary>Checks a client's options, and fills them in from the environment.</summary>
internal static class ConnectionSettings
{
    private const string DefaultUrl = "http://127.0.0.1:7480";

    /// <returns>The gateways' URLs, each ending in a slash.</returns>
    public static Uri[] Urls(TenureClientOptions options) =>
        [.. (options.Url ?? Variable("TENURE_URL") ?? DefaultUrl).Split(',').Select(ParseUrl)];

    public static AuthenticationHeaderValue? Authorization(TenureClientOptions options)
    {
        var token = (options.Token ?? Variable("TENURE_TOKEN") ?? "").Trim();
        return token.AsSpan().ContainsAnyExceptInRange(' ', '~')
            ? throw new InvalidArgumentException("the token holds characters that no token has")
            : token.Length > 0 ? new("Bearer", token) : null;
    }

    public static SocketsHttpHandler CreateHandler(TenureClientOptions options) => new()
    {
        AllowAutoRedirect = false,
        UseCookies = false,
        UseProxy = false,
        ConnectTimeout = TimeSpan.FromSeconds(2),
        // A gateway closes an idle connection after 75 s. A request that crossed that would have an unknown outcome.
        PooledConnectionIdleTimeout = TimeSpan.FromSeconds(30),
        // Each new connection looks the host's name up again.
        PooledConnectionLifetime = TimeSpan.FromMinutes(5),
        SslOptions =
        {
            CertificateChainPolicy =
                (options.TlsCaFile ?? Variable("TENURE_TLS_CA")) is { Length: > 0 } path ? TrustOnly(path) : null,
        },
    };

    /// <summary>The error does not quote the URL, which may hold a password.</summary>
    private static Uri ParseUrl(string text, int index) =>
        Uri.TryCreate(text.Trim().TrimEnd('/') + "/", UriKind.Absolute, out var url)
        && url is { Scheme: "http" or "https", UserInfo: "", Query: "", Fragment: "" }
            ? url
            : throw new InvalidArgumentException(
                $"gateway URL {index + 1} must be like {DefaultUrl}: http or https, with no user and no query");

    /// <summary>The policy decides only who may sign. The handler still checks the host's name.</summary>
    private static X509ChainPolicy TrustOnly(string path)
    {
        var policy = new X509ChainPolicy
        {
            TrustMode = X509ChainTrustMode.CustomRootTrust,
            RevocationMode = X509RevocationMode.NoCheck,
        };
        try
        {
            policy.CustomTrustStore.ImportFromPemFile(path);
        }
        catch (Exception error) when (error is IOException or UnauthorizedAccessException or CryptographicException)
        {
            throw new InvalidArgumentException($"cannot read the CA file {path}: {error.Message}");
        }
        return policy.CustomTrustStore.Count > 0
            ? policy
            : throw new InvalidArgumentException($"the CA file {path} holds no PEM certificate");
    }

    private static string? Variable(string name) =>
        Environment.GetEnvironmentVariable(name)?.Trim().Trim('"', '\'') is { Length: > 0 } value ? value : null;
}
