namespace Tenure.Http;

/// <summary>The items of one caller in a <see cref="RequestQueue{T}"/>, whose lock guards them.</summary>
internal sealed class Call<T>
{
    private int _firstUnfinished;

    public Call(T[] values, Deadline deadline) =>
        (Items, Deadline) = (Array.ConvertAll(values, value => new Item<T>(this, value)), deadline);

    public Item<T>[] Items { get; }

    public Deadline Deadline { get; }

    public bool HasTime => Deadline.TrySeconds > 0;

    public TaskCompletionSource Finished { get; } = new(TaskCreationOptions.RunContinuationsAsynchronously);

    public LinkedListNode<Call<T>>? Node { get; set; }

    /// <summary>The most calls that may share a request with it, itself included.</summary>
    public int MaxSharing { get; set; } = int.MaxValue;

    public IEnumerable<Item<T>> Unfinished => Items.Skip(_firstUnfinished).Where(item => !item.IsFinished);

    public void SkipFinished()
    {
        while (_firstUnfinished < Items.Length && Items[_firstUnfinished].IsFinished)
        {
            _firstUnfinished++;
        }
        if (_firstUnfinished == Items.Length)
        {
            Node?.List?.Remove(Node);
            Finished.SetResult();
        }
    }
}

/// <summary>One record or settlement of a call.</summary>
internal sealed class Item<T>(Call<T> call, T value)
{
    public Call<T> Call => call;

    public T Value => value;

    /// <summary>The body that carries it in the request under way.</summary>
    public RequestBody? Body { get; set; }

    /// <summary>When it was first sent with an unknown outcome. From then on, each try is a repeat.</summary>
    public double? FirstSent { get; set; }

    public ItemReply? Reply { get; private set; }

    public TenureException? Error { get; private set; }

    public bool IsFinished => Reply is not null || Error is not null;

    public void Finish(TenureException? error, ItemReply? reply = null)
    {
        (Error, Reply) = (error, reply);
        call.SkipFinished();
    }
}
